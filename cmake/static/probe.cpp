// Links only if the archives hold everything that libzmq and the C++ runtime need.

#include <zmq.h>

#include <string>

int main() { return std::stoi("0") + zmq_ctx_term(zmq_ctx_new()); }
