#include "cli/psctl/job_client.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "runtime/private_folder.hpp"

namespace psrun {
namespace {

TEST(JobClient, ALateAnswerDoesNotPassForOneOfTheNextBatch) {
  constexpr int kQuestions = 33;
  const std::string folder = make_private_folder({});
  Channel node(health_address_in(folder), 0, 0);
  std::thread answering([&node] {
    for (int ticket = 0; ticket < kQuestions;) {
      for (const Arrival& question : node.wait(-1, kNever)) {
        const auto answer = [&](int to) {
          node.send_to_role(question.route, cat(R"({"ticket":)", to, "}"));
        };
        if (ticket == kQuestions - 1) answer(0);
        if (ticket > 0) answer(ticket);
        ++ticket;
      }
    }
  });
  const std::vector<Json> answers =
      JobClient(health_address_in(folder)).ask_all(std::vector<Json>(kQuestions, Json::object()));
  answering.join();
  remove_private_folder(folder);
  EXPECT_EQ(std::ranges::count_if(answers, &Json::is_object), kQuestions);
}

}  // namespace
}  // namespace psrun
