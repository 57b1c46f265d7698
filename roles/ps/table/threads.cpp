#include "ps/table/threads.hpp"

// Boost 1.74's Asio uses std::exchange without including it.
#include <utility>
//
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <future>
#include <list>
#include <vector>

namespace psrun::ps {

// The helpers stay, because Linux may queue a new thread behind its maker while a core is idle.
void in_parallel(size_t parts, const std::function<void(size_t)>& work) {
  if (parts == 1) return work(0);
  thread_local std::list<boost::asio::thread_pool> helpers;
  while (helpers.size() + 1 < parts) helpers.emplace_back(1);
  std::vector<std::future<void>> outcomes;
  auto helper = helpers.begin();
  for (size_t part = 0; part < parts; ++part) {
    std::packaged_task<void()> task([&work, part] { work(part); });
    outcomes.push_back(task.get_future());
    if (part + 1 == parts) {
      task();
    } else {
      boost::asio::post(*helper++, [task = std::move(task)]() mutable { task(); });
    }
  }
  // None may still be at work when another's error is thrown.
  for (const std::future<void>& outcome : outcomes) outcome.wait();
  for (std::future<void>& outcome : outcomes) outcome.get();
}

}  // namespace psrun::ps
