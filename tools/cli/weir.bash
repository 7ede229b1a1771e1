# shellcheck shell=bash
# Bash completion for weir. `weir complete` prints the candidates; the fallback is file names.

_weir() {
  local prefix=${COMP_WORDS[COMP_CWORD]} candidate
  COMPREPLY=()
  while IFS= read -r candidate; do
    [[ $candidate == "$prefix"* ]] || continue
    [[ $candidate != -* || $prefix == -* ]] || continue
    COMPREPLY+=("$(printf %q "$candidate")")
  done < <("$1" complete -- "${COMP_WORDS[@]:1:COMP_CWORD-1}" 2>/dev/null)
}

complete -o default -F _weir weir
