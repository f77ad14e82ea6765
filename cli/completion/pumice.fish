# Completion of pumice for fish. Commands and options are read from the command's own help.

function __pumice_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l call (string replace -r '^~/' $HOME/ -- $words[1])
    set -l help ($call --help 2>/dev/null)

    if set -l at (contains -i -- -- $words)
        set -e words[1..$at]
        complete -C (string join ' ' -- (string escape -- $words) "$current")
        return
    end
    for word in $words[2..]
        if contains -- $word (string replace -rf '^  ([a-z]+)  .*' '$1' -- $help)
            set -a call $word
            set help ($call --help 2>/dev/null)
        end
    end

    if string match -q -- '-*' $current
        string replace -rf '^  (?:-., )?(--[a-z-]+)(?: \S+)?  +' '$1'\t -- $help
    else
        string replace -rf '^  ([a-z]+)  +' '$1'\t -- $help
        or string replace -rf '.*\[([a-z]+(?:\|[a-z]+)+)\].*' '$1' -- $help[1] | string split '|'
        or __fish_complete_path $current
    end
end

complete -c pumice -f -a '(__pumice_complete)'
