#compdef pumice
# Completion of pumice for zsh. Commands and options are read from the command's own help.

local program=${~words[1]} help word
local -a taken entries

help=$($program --help 2>/dev/null)
for word in "${(@)words[2,CURRENT-1]}"; do
    if [[ $word == -- ]]; then
        compset -N --
        _normal
        return
    elif [[ $word != -* && $help == *$'\n'"  $word  "* ]]; then
        taken+=($word)
        help=$($program $taken --help 2>/dev/null)
    fi
done

if [[ $PREFIX == -* ]]; then
    entries=(${(f)"$(sed -nE 's/^  (-., )?(--[a-z-]+)( [^ ]+)?  +/\2:/p' <<<$help)"})
    _describe option entries
else
    entries=(${(f)"$(sed -nE -e 's/^  ([a-z]+)  +/\1:/p' \
        -e '1{s/.*\[([a-z]+(\|[a-z]+)+)\].*/\1/;T;y/|/\n/;p}' <<<$help)"})
    _describe command entries || _files
fi
