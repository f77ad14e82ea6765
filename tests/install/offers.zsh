# offers.zsh SHARE LINE: prints what zsh offers for LINE. Completion runs only in a terminal, so an
# inner shell gets one, and notes each match that is added.
zmodload zsh/zpty
export share=$1
cat >.zshrc <<'END'
fpath=($share/zsh/site-functions $fpath)
autoload -U compinit && compinit -u
compadd() {
    local -a matches
    [[ ${@[1,(i)(-|--)]} == *-[ADO]\ * ]] || builtin compadd -O matches "$@"
    print -rl -- $matches >>offered
    builtin compadd "$@"
}
complete-and-exit() { zle complete-word; exit }
zle -N complete-and-exit
bindkey '^I' complete-and-exit
PS1=ready
END
: >offered
zpty inner ZDOTDIR=. zsh --no-globalrcs -i
zpty -r inner shown '*ready*'
zpty -w -n inner $2$'\t'
while zpty -r inner shown; do :; done
sort -u offered
