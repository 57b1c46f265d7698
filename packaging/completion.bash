# Bash completion for psrun and psctl. Flags and commands are read from --help, so they stay right.
# An empty answer falls back on file names.

# Prints "FLAG VALUE" for each flag of a program; VALUE is empty for a switch.
_psrun_flags() {
  "$1" --help 2>/dev/null | sed -nE '/^  --/ { s/^  //; s/  .*//; s/, --/\n--/g; p; }' |
    cut -d ' ' -f 1,2
}

# _psrun_offer WORDS CURRENT
_psrun_offer() { mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2"); }

# _psrun_value PLACEHOLDER CURRENT
_psrun_value() {
  case $1 in
    BOOL) _psrun_offer 'true false' "$2" ;;
    DIR)
      compopt -o filenames 2>/dev/null
      mapfile -t COMPREPLY < <(compgen -d -- "$2")
      ;;
    *[a-z]*) _psrun_offer "$(tr '|' '\n' <<<"$1" | grep -x '[a-z]*')" "$2" ;;
  esac
}

# _psrun_walk PROGRAM CURRENT
# Takes PROGRAM's flags off the front of `words`, and succeeds if the cursor is among them.
_psrun_walk() {
  local -A placeholders=()
  local flag value
  while read -r flag value; do placeholders[$flag]=$value; done < <(_psrun_flags "$1")

  while [[ ${words[0]} == -* ]]; do
    flag=${words[0]%%=*}
    value=${flag#--}
    [[ $flag == --?* ]] && flag=--${value//-/_}
    value=${placeholders[$flag]-}
    if ((${#words[@]} == 1)); then
      if [[ ${words[0]} == *=* ]]; then
        _psrun_value "$value" "$2"
      else
        _psrun_offer "${!placeholders[*]}" "$2"
      fi
      return 0
    elif [[ $flag == -m ]]; then
      return 0
    elif [[ -z $value || ${words[0]} == *=* ]]; then
      words=("${words[@]:1}")
    elif ((${#words[@]} == 2)); then
      _psrun_value "$value" "$2"
      return 0
    else
      words=("${words[@]:2}")
    fi
  done
  return 1
}

# Sets `words` to the arguments up to the cursor. COMP_WORDS would split them at `=` and `:`.
_psrun_split() {
  local line=${COMP_LINE:0:COMP_POINT}
  read -ra words <<<"$line"
  [[ $line == *[[:blank:]] ]] && words+=('')
  words=("${words[@]:1}")
}

_psrun() {
  local program=${1/#\~/$HOME} words roles
  _psrun_split
  _psrun_walk "$program" "$2" && return
  roles=$(readlink -f "$(type -P "$program")")
  roles=${roles%/*/*}/libexec/psrun
  if ((${#words[@]} == 1)); then
    compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -W train -f -- "$2")
  elif [[ ${words[0]} == train ]]; then
    words=("${words[@]:1}")
    _psrun_walk "$roles/train" "$2"
  fi
  return 0
}

_psctl() {
  local program=${1/#\~/$HOME} words usage
  _psrun_split
  _psrun_walk "$program" "$2" && return
  usage=$("$program" --help 2>/dev/null | sed -nE '/^  [a-z]/ { s/^  //; s/  .*//; p; }')
  if ((${#words[@]} == 1)); then
    _psrun_offer "$(cut -d ' ' -f 1 <<<"$usage")" "$2"
  else
    # The lower-case words of the command's own line: its flags, or notify's reports.
    _psrun_offer "$(awk -v name="${words[0]}" '$1 == name { $1 = ""; print }' <<<"$usage" |
      grep -oE -- '-*[a-z_]+')" "$2"
  fi
}

complete -o default -F _psrun psrun
complete -F _psctl psctl
