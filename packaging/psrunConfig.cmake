# find_package(psrun) gives psrun::sdk, for a role's identity and reports, and psrun::ps, the
# parameter server and its client.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

include(${CMAKE_CURRENT_LIST_DIR}/ZeroMQ.cmake)
if(NOT TARGET psrun_zmq)
  set(psrun_FOUND FALSE)
  set(psrun_NOT_FOUND_MESSAGE "${PSRUN_ZMQ_MISSING}")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/psrunTargets.cmake)
