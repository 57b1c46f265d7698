# Links everything but glibc from archives: loading shared libraries is most of a short launch.
# It is all or nothing, since a shared C++ library would bring a second C++ runtime. Only link
# lines change, so PSRUN_LINK can be switched without compiling anything again.
#
# Sets PSRUN_ARCHIVES to the archives in use, and defines psrun_program, which every installed
# program links, and psrun_module, for a library that another program loads.

set(PSRUN_STATIC_DIR ${CMAKE_CURRENT_LIST_DIR}/static)

# The archive beside a shared library: one found elsewhere might not match the headers.
function(psrun_archive_beside library result)
  string(REGEX REPLACE "\\.so[.0-9]*$" ".a" archive "${library}")
  set(${result} "${archive}" PARENT_SCOPE)
endfunction()

function(psrun_archive_of target result)
  get_target_property(library ${target} LOCATION)
  psrun_archive_beside("${library}" archive)
  set(${result} "${archive}" PARENT_SCOPE)
endfunction()

function(psrun_use_archive target)
  psrun_archive_of(${target} archive)
  set_property(TARGET ${target} PROPERTY IMPORTED_LOCATION ${archive})
  get_target_property(configurations ${target} IMPORTED_CONFIGURATIONS)
  foreach(configuration IN LISTS configurations)
    set_property(TARGET ${target} PROPERTY IMPORTED_LOCATION_${configuration} ${archive})
  endforeach()
endfunction()

# What libzmq.a needs besides libsodium: see static/zmq_extras.cpp.
function(psrun_zmq_needs archive archives_result option_result)
  execute_process(COMMAND ${CMAKE_NM} -u ${archive} OUTPUT_VARIABLE undefined ERROR_QUIET)
  string(REGEX MATCHALL " (gss_|GSS_|pgm_|Norm|NORM_)[A-Za-z0-9_]+" extras "${undefined}")
  list(TRANSFORM extras STRIP)
  list(REMOVE_DUPLICATES extras)
  list(REMOVE_ITEM extras pgm_init pgm_shutdown)
  list(TRANSFORM extras REPLACE "(.+)" "--defsym=\\1=psrun_zmq_extra")
  list(JOIN extras "\n" lines)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/zmq_extras.rsp CONTENT "${lines}\n")
  set(${option_result} "-Wl,@${PROJECT_BINARY_DIR}/zmq_extras.rsp" PARENT_SCOPE)

  # strlcpy comes from libbsd before glibc 2.38.
  get_filename_component(folder ${archive} DIRECTORY)
  if(undefined MATCHES " strlcpy" AND EXISTS ${folder}/libbsd.a)
    set(${archives_result} ${folder}/libbsd.a PARENT_SCOPE)
  endif()
endfunction()

# Changes nothing unless it all works; otherwise sets `obstacle`.
function(psrun_link_statically)
  if(PSRUN_SANITIZE)
    set(obstacle "sanitizers need the shared C++ runtime" PARENT_SCOPE)
    return()
  endif()

  set(targets Boost::program_options Boost::filesystem ${YAML_CPP_LIBRARIES} ZLIB::ZLIB psrun_zmq)
  foreach(target Boost::atomic Boost::container)  # Newer versions of the two above link these.
    if(TARGET ${target})
      list(APPEND targets ${target})
    endif()
  endforeach()
  list(GET sodium_LINK_LIBRARIES 0 sodium)
  psrun_archive_beside(${sodium} sodium)
  set(archives ${sodium})
  foreach(target IN LISTS targets)
    psrun_archive_of(${target} archive)
    list(APPEND archives ${archive})
  endforeach()
  foreach(archive IN LISTS archives)
    if(NOT EXISTS ${archive})
      set(obstacle "${archive} is missing" PARENT_SCOPE)
      return()
    endif()
  endforeach()

  psrun_archive_of(psrun_zmq zmq)
  psrun_zmq_needs(${zmq} bsd zmq_option)
  set(runtime_options -static-libstdc++ -static-libgcc -Wl,--as-needed -Wl,--gc-sections -Wl,-z,now)
  set(module_options -Wl,--wrap=stderr,--wrap=in6addr_any,--wrap=__libc_single_threaded)
  # A shared library is the harder of the two to link.
  if(NOT PSRUN_ARCHIVES_LINK)
    file(WRITE ${PROJECT_BINARY_DIR}/static_probe.cpp "#include <zmq.h>\n#include <string>\n"
               "extern \"C\" int psrun_probe() "
               "{ return std::stoi(\"0\") + zmq_ctx_term(zmq_ctx_new()); }\n")
    try_compile(PSRUN_ARCHIVES_LINK ${PROJECT_BINARY_DIR}/static_probe
      SOURCES ${PROJECT_BINARY_DIR}/static_probe.cpp ${PSRUN_STATIC_DIR}/zmq_extras.cpp
              ${PSRUN_STATIC_DIR}/glibc_data.cpp
      COMPILE_DEFINITIONS -fPIC
      CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${ZMQ_INCLUDE_DIR}
      LINK_OPTIONS ${runtime_options} ${zmq_option} ${module_options} ${exports}
                   -shared -Wl,--no-undefined
      LINK_LIBRARIES ${zmq} ${sodium} ${bsd} Threads::Threads
      OUTPUT_VARIABLE output)
  endif()
  if(NOT PSRUN_ARCHIVES_LINK)
    file(WRITE ${PROJECT_BINARY_DIR}/static_probe.log "${output}")
    set(obstacle "a trial link failed; see ${PROJECT_BINARY_DIR}/static_probe.log" PARENT_SCOPE)
    return()
  endif()

  foreach(target IN LISTS targets)
    psrun_use_archive(${target})
  endforeach()
  set_property(TARGET PkgConfig::sodium PROPERTY INTERFACE_LINK_LIBRARIES ${sodium})

  add_library(psrun_zmq_extras STATIC ${PSRUN_STATIC_DIR}/zmq_extras.cpp)
  set_property(TARGET psrun_zmq_extras PROPERTY POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(psrun_zmq INTERFACE psrun_zmq_extras ${sodium} ${bsd})
  target_link_options(psrun_zmq INTERFACE ${zmq_option})

  target_link_options(psrun_program INTERFACE ${runtime_options})
  target_link_options(psrun_module INTERFACE ${module_options})
  target_sources(psrun_module INTERFACE ${PSRUN_STATIC_DIR}/glibc_data.cpp)
  set(PSRUN_ARCHIVES ${archives} ${bsd} PARENT_SCOPE)
endfunction()

add_library(psrun_program INTERFACE)
add_library(psrun_module INTERFACE)
target_link_libraries(psrun_module INTERFACE psrun_program)
set(exports -Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/module.map)
target_link_options(psrun_module INTERFACE ${exports})
set(PSRUN_ARCHIVES "")
if(NOT PSRUN_LINK MATCHES "^(auto|static|shared)$")
  message(FATAL_ERROR "PSRUN_LINK is '${PSRUN_LINK}'; use auto, static or shared.")
elseif(NOT PSRUN_LINK STREQUAL "shared")
  psrun_link_statically()
  if(PSRUN_ARCHIVES)
    message(STATUS "Linking everything but glibc statically")
  elseif(PSRUN_LINK STREQUAL "static")
    message(FATAL_ERROR "Cannot link statically: ${obstacle}. Use -DPSRUN_LINK=shared.")
  else()
    message(STATUS "Linking shared libraries: ${obstacle}")
  endif()
endif()
