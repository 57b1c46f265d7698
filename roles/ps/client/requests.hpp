#pragma once

#include "ps/client/driver.hpp"

namespace psrun::ps {

// A turn's leader has left, and the others start over.
struct StartOver : Error {
  using Error::Error;
};

// One Client's requests on a session that others may share. Their errors are thrown by wait().
class Requests {
 public:
  using OnResult = std::function<void(uint32_t server, Bytes result)>;

  // Waits until all servers have welcomed the session.
  explicit Requests(std::shared_ptr<Driver> driver);
  ~Requests();

  Driver& driver() const { return *driver_; }
  const ClientSetup& setup() const { return driver_->core().setup(); }
  bool synchronous() const { return driver_->synchronous; }
  uint32_t server_count() const { return setup().job.server_count; }

  void send(uint32_t server, Request request, OnResult on_result = nullptr);
  void send_to_all(Op op, uint64_t table, const Frame& body = {},
                   const OnResult& on_result = nullptr);
  // Takes every answer even after an error, and throws the first.
  void wait();

  // Both wait, and return server 0's result.
  std::string ask_first_server(Op op, std::string_view body, uint64_t table = 0);
  std::string meet(Arrival arrival);

  // Ends that team, or any if it is 0, and says where the furthest server stands.
  Standing disband(uint64_t team);

  // Keeps other threads out during a call of several steps, and names it in warnings.
  class Call {
   public:
    Call(Requests& requests, const char* name);
    ~Call() { driver_.step(Calling{nullptr}); }

   private:
    Driver& driver_;
    std::lock_guard<std::recursive_mutex> lock_;
  };

 private:
  // Outlives the client, for answers that come while another thread waits.
  struct Outcome {
    std::exception_ptr first_error;
    bool abandoned = false;
  };

  std::string arrive(Arrival arrival);
  bool complete_everywhere();
  OnAnswer answer_to(OnResult on_result) const;

  std::shared_ptr<Driver> driver_;
  std::shared_ptr<Outcome> outcome_ = std::make_shared<Outcome>();
};

}  // namespace psrun::ps
