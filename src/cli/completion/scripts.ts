export type Shell = keyof typeof SCRIPTS;

/** Each asks the program as it was typed, so `./stockade` completes as `stockade` does. */
export const SCRIPTS = {
  bash: `_stockade() {
  local program=\${COMP_WORDS[0]/#\\~\\//$HOME/}
  COMPREPLY=($("$program" complete -- "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null | cut -f1))
}
complete -o default -F _stockade stockade`,

  zsh: `#compdef stockade
_stockade() {
  local -a found
  found=(\${(f)"$(\${~words[1]} complete -- "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  found=("\${(@)found/$'\\t'/:}")
  if (( $#found )); then _describe stockade found; else _files; fi
}
if [[ $funcstack[1] == _stockade ]]; then _stockade "$@"; else compdef _stockade stockade; fi`,

  fish: `function __stockade_complete
    set -l words (commandline --tokenize --cut-at-cursor --current-process)
    set -l begun (commandline --cut-at-cursor --current-token)
    set -l program (string replace --regex '^~/' "$HOME/" -- $words[1])
    set -e words[1]
    set -l found ($program complete -- $words "$begun" 2>/dev/null)
    if set -q found[1]
        printf '%s\\n' $found
    else
        __fish_complete_path "$begun"
    end
end
complete --command stockade --no-files --arguments '(__stockade_complete)'`,
};
