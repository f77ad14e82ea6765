# Completion of pumice for bash. Commands and options are read from the command's own help.

_pumice() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local program=${COMP_WORDS[0]/#\~\//$HOME/} taken=() help word words

    help=$("$program" --help 2>/dev/null)
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $word == -- ]]; then
            [[ $previous == -- ]] && mapfile -t COMPREPLY < <(compgen -c -- "$current")
            return 0
        elif [[ $word != -* && $help == *$'\n'"  $word  "* ]]; then
            taken+=("$word")
            help=$("$program" "${taken[@]}" --help 2>/dev/null)
        fi
    done

    if [[ $current == -* ]]; then
        words=$(sed -nE 's/^  (-., )?(--[a-z-]+).*/\2/p' <<<"$help")
    else
        words=$(sed -nE -e 's/^  ([a-z]+)  .*/\1/p' -e '1s/.*\[([a-z]+(\|[a-z]+)+)\].*/\1/p' <<<"$help")
    fi
    mapfile -t COMPREPLY < <(compgen -W "${words//|/ }" -- "$current")
}

complete -o default -F _pumice pumice
