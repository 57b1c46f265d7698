# Defines psrun_zmq: libzmq and cppzmq. Debian ships no CMake package for libzmq.
# Installed too, so that a user's project finds its own copy of both.
set(PSRUN_ZMQ_MISSING
    "psrun needs libzmq and cppzmq's zmq.hpp. Debian calls them libzmq3-dev and cppzmq-dev.")
find_library(ZMQ_LIBRARY zmq)
find_path(CPPZMQ_INCLUDE_DIR zmq.hpp)
find_path(ZMQ_INCLUDE_DIR zmq.h HINTS ${CPPZMQ_INCLUDE_DIR})

if(ZMQ_LIBRARY AND ZMQ_INCLUDE_DIR AND CPPZMQ_INCLUDE_DIR AND NOT TARGET psrun_zmq)
  add_library(psrun_zmq UNKNOWN IMPORTED)
  set_target_properties(psrun_zmq PROPERTIES
    IMPORTED_LOCATION ${ZMQ_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES "${CPPZMQ_INCLUDE_DIR};${ZMQ_INCLUDE_DIR}"
    INTERFACE_LINK_LIBRARIES Threads::Threads)
endif()
