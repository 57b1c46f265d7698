# Copies the notices of the libraries inside psrun's programs from the packages that they came in.
cmake_policy(VERSION 3.22)

# The Debian package that holds a file, or "".
function(psrun_package_of file result)
  file(REAL_PATH ${file} file)
  execute_process(COMMAND dpkg-query --search ${file} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  set(${result} "${package}" PARENT_SCOPE)
endfunction()

# Debian's notices refer to the long licences by path, so those come along.
function(psrun_copy_notice package source folder)
  file(READ /usr/share/doc/${package}/copyright notice)
  file(WRITE ${folder}/${source}.txt "${notice}")
  string(REGEX MATCHALL "/usr/share/common-licenses/[-.A-Za-z0-9]*[A-Za-z0-9]" licences "${notice}")
  foreach(licence IN LISTS licences)
    if(EXISTS ${licence})
      cmake_path(GET licence FILENAME name)
      file(READ ${licence} text)
      file(WRITE ${folder}/common-licenses/${name} "${text}")
    endif()
  endforeach()
endfunction()

# Files without a notice are listed in MISSING, which stops CPack.
function(psrun_write_notices folder files)
  file(REMOVE_RECURSE ${folder})
  set(packages "")
  foreach(file IN LISTS files)
    psrun_package_of(${file} package)
    if(package AND EXISTS /usr/share/doc/${package}/copyright)
      list(APPEND packages ${package})
    else()
      file(APPEND ${folder}/MISSING "${file}\n")
    endif()
  endforeach()
  if(EXISTS ${folder}/MISSING)
    message(STATUS "Some libraries' notices were not found: see notices/MISSING before "
                   "passing these programs on")
  endif()

  file(WRITE ${folder}/README
    "psrun's programs contain code from these packages. Each one's notice is in NAME.txt, and the\n"
    "licences that the notices refer to are in common-licenses. `apt-get source NAME=VERSION`\n"
    "fetches a package's source.\n\n")
  set(sources "")
  foreach(package IN LISTS packages)
    execute_process(
      COMMAND dpkg-query --show "--showformat=\${source:Package}=\${source:Version}\n" ${package}
      OUTPUT_VARIABLE shown COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCH "([^=]+)=[^\n]+" source "${shown}")
    psrun_copy_notice(${package} ${CMAKE_MATCH_1} ${folder})
    list(APPEND sources ${source})
  endforeach()
  list(REMOVE_DUPLICATES sources)
  list(SORT sources)
  list(JOIN sources "\n" sources)
  file(APPEND ${folder}/README "${sources}\n")

  # Debian's notice for ZeroMQ leaves out the SHA-1 code of its WebSocket transport.
  if(files MATCHES "/libzmq\\.a(;|$)")
    file(COPY ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/zeromq-sha1.txt DESTINATION ${folder})
    file(APPEND ${folder}/README "\nzeromq-sha1.txt is the notice of ZeroMQ's external/sha1.\n")
  endif()
endfunction()
