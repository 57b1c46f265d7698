# Turns a program's --help into a man page, so that the two cannot differ.
# Help text holds `;` and `[`, so it is never treated as a CMake list.
cmake_policy(VERSION 3.22)

function(psrun_roff_line line next result)
  if(line MATCHES "^(Usage: |       )(.*)")
    set(roff "${CMAKE_MATCH_2}\n.br")
  elseif(line MATCHES "^  ([^ ]+( [^ ]+)*)  +(.*)")
    set(roff ".TP\n\\fB${CMAKE_MATCH_1}\\fR\n\\&${CMAKE_MATCH_3}")
  elseif(line MATCHES "^  (\\\\-[^ ]+ [^ ]+) (.*)")
    # The widest flag of a group is only one blank away from its text.
    set(roff ".TP\n\\fB${CMAKE_MATCH_1}\\fR\n\\&${CMAKE_MATCH_2}")
  elseif(line MATCHES "^  (.*)")
    set(roff ".PP\n\\fB${CMAKE_MATCH_1}\\fR")
  elseif(line MATCHES "^Examples:?$")
    set(roff ".SH EXAMPLES")
  elseif(line MATCHES "^Exit status: (.*)")
    set(roff ".SH EXIT STATUS\n${CMAKE_MATCH_1}")
  elseif(next MATCHES "^  ")
    string(REGEX REPLACE ":$" "" title "${line}")
    set(roff ".SS \"${title}\"")
  else()
    set(roff "\\&${line}")
  endif()
  set(${result} "${roff}" PARENT_SCOPE)
endfunction()

function(psrun_roff text result)
  set(roff "")
  while(text MATCHES "^\n*([^\n]+)(.*)")
    set(line "${CMAKE_MATCH_1}")
    set(text "${CMAKE_MATCH_2}")
    string(SUBSTRING "${text}\n" 1 2 next)
    psrun_roff_line("${line}" "${next}" converted)
    string(APPEND roff "${converted}\n")
  endwhile()
  set(${result} "${roff}" PARENT_SCOPE)
endfunction()

function(psrun_write_man_page page summary version command)
  execute_process(COMMAND ${command} --help OUTPUT_VARIABLE help COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\\" "\\e" help "${help}")
  string(REPLACE "-" "\\-" help "${help}")
  string(REGEX REPLACE " *\n         +" " " help "${help}")  # Unwraps long descriptions.

  string(FIND "${help}" "\n\n" end_of_usage)
  string(SUBSTRING "${help}" 0 ${end_of_usage} usage)
  string(SUBSTRING "${help}" ${end_of_usage} -1 body)
  psrun_roff("${usage}" usage)
  psrun_roff("${body}" body)

  cmake_path(GET page STEM name)
  string(TOUPPER ${name} title)
  set(others psrun psctl psrun-train)
  list(REMOVE_ITEM others ${name})
  list(JOIN others "(1), " others)
  file(WRITE ${page}
    ".TH ${title} 1 \"\" \"psrun ${version}\" \"User Commands\"\n.nh\n.ad l\n"
    ".SH NAME\n${name} \\- ${summary}\n"
    ".SH SYNOPSIS\n${usage}"
    ".SH DESCRIPTION\n${body}"
    ".SH SEE ALSO\n${others}(1)\n")
endfunction()
