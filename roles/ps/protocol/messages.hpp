// The messages between a client and a server.
//
// A request is a frame of Header and keys, and for some operations a second frame, the body. A
// client is known by its session, and numbers its requests to each server. It opens a connection
// with kHello, and after the welcome repeats whatever has not been answered. A server heeds only a
// trainer's newest connection, so requests arrive in order and without gaps.
//
// A reply is one frame: a ReplyHeader, and then the result or the error's text.
//
// One message may carry several replies, or several requests. Each request but the last then has
// its second frame, even if that is empty.
#pragma once

#include "ps/protocol/frame.hpp"
#include "ps/table/local_table.hpp"

namespace psrun::ps {

constexpr uint16_t kProtocol = 5;
constexpr size_t kMaxFrameBytes = 16 << 20;
constexpr size_t kPieceBytes = 2 << 20;  // Larger transfers are cut up and overlap.
constexpr uint32_t kMaxTrainers = 1 << 20;
constexpr uint32_t kReader = UINT32_MAX;  // In a Header, in place of a trainer's index.

enum class Op : uint16_t {
  // These have no number, and are not repeated.
  //          Keys  Body                Result
  kHello,  // -     Hello               Welcome
  kBye,    // -     -                   none: the client closes without having finished
  kProbe,  // -     overdue: bool       who holds up this trainer, as text

  // A repeat of these is carried out again.
  kDeclare,    // -     Declaration, name   the table's id
  kPull,       // yes   -                   weights
  kForesee,    // yes   -                   the same, with first values where there is no row
  kScan,       // -     first row's index   keys, then stored rows; nothing at the end
  kCount,      // -     -                   the number of rows, and the rule
  kReadExtra,  // -     FileOrder           a piece of a save's `extra`
  kTry,        // yes   gradients           - (fails as a push would, and changes nothing)

  // A repeat of these gets the first answer.
  kPush,          // yes   gradients           a byte if rows have grown large, or nothing
  kAssign,        // yes   stored rows         -
  kAge,           // -     -                   - (ends an asynchronous step)
  kSetRate,       // -     a float             -
  kSetOptimizer,  // -  an Optimizer        -
  kDrop,          // -     -                   -
  kFiles,         // -     FileOrder           see FileStep
  kConclude,      // -     ticket, Answer      - (ends the turn that this trainer leads)
  kWithdraw,  // -     -                   - (ends its wait at a barrier that has failed elsewhere)
  kDisband,   // -     the team's number   Standing (ends the team, and the waits at its barrier)
  kRegroup,   // -     Regrouping          -
  kFinish,    // -     -                   -

  // These have to do with the other trainers.
  kHold,    // yes   gradients           - (a push that waits for the barrier)
  kArrive,  // -     Arrival             the sums, or a Turn
  kAwait,   // -     ticket              what the turn's leader concludes
  kRejoin,  // -     updated: bool       whether the attempt's tables are in use already
};

constexpr bool only_reads(Op op) { return op >= Op::kDeclare && op <= Op::kTry; }

enum class Status : uint64_t {
  kOk,
  // The connection is turned away. In every version of the protocol, the reason follows at once.
  kRefused,
  kWelcome,
  kMissing,  // Answers kProbe.
  kError,
  kNotFinite,
  kDamaged,  // A file of a save is missing or damaged.
  kVetoed,
  kTrainerLost,
  kAgain,  // A turn's leader has left, and the others start over.
};

// A barrier that is vetoed or whose step is refused still counts as a round.
constexpr bool completes_barrier(Status status) {
  return status != Status::kTrainerLost && status != Status::kError;
}

struct Header {
  uint16_t protocol = kProtocol;
  Op op = Op::kHello;
  uint32_t epoch = 0;  // The job's attempt, which has its own servers.
  uint32_t trainer = kReader;
  uint32_t connection = 0;  // In a hello: counts the session's connections to this server.
  uint64_t job = 0;         // A hash of its id and its run's.
  uint64_t session = 0;     // A trainer's later sessions have higher numbers.
  uint64_t sequence = 0;
  uint64_t answered = 0;  // The client has the answers up to this one.
  uint64_t table = 0;
  uint32_t slot = 0;
  uint32_t term = 0;  // The slot's, as the client knows it.
};

struct ReplyHeader {
  Status status = Status::kOk;
  uint64_t sequence = 0;
};

struct Request {
  // The head has room for the header, and for so many keys.
  static Request of(Op op, uint64_t table = 0, Frame body = {}, size_t keys = 0) {
    Request request{Frame(sizeof(Header) + keys * sizeof(Key)), std::move(body)};
    request.header() = {.op = op, .table = table};
    return request;
  }

  Header& header() const { return *head.at<Header>(0); }
  Shard::Keys keys() const { return as_array<Key>(head.bytes().subspan(sizeof(Header))); }

  Frame head;
  Frame body;
};

// A reply without its number.
struct Answer {
  Status status = Status::kOk;
  std::string result;

  auto fields() { return std::tie(status, result); }
};

// What a server and its clients must agree on.
struct JobShape {
  uint64_t id = 0;
  uint32_t epoch = 0;
  uint32_t trainer_count = 0;
  uint32_t server_count = 0;
  bool slots_move = false;  // Then trainers may come, too, beyond the count that it began with.
};

struct Hello {
  uint32_t trainer_count = 0;
  uint32_t server_count = 0;
  uint32_t server = 0;
  int32_t life = 0;  // The trainer's restart count.
  bool synchronous = false;
  bool resumes = false;  // This server has welcomed the session before.
  bool follows_slots = false;

  auto fields() {
    return std::tie(trainer_count, server_count, server, life, synchronous, resumes, follows_slots);
  }
};

// How many barriers a server has completed. Those for pushes are held on all servers, and the
// others on server 0 alone.
struct Rounds {
  uint64_t everywhere = 0;
  uint64_t at_first = 0;

  uint64_t& of(bool on_all_servers) { return on_all_servers ? everywhere : at_first; }
};

struct Welcome {
  Rounds rounds;
  bool updated = false;      // Rows have been pushed or assigned in this attempt.
  std::vector<double> sums;  // Of the latest barrier.

  auto fields() { return std::tie(rounds, updated, sums); }
};

// What a barrier is for. All trainers must agree.
enum class Meeting : uint32_t { kBarrier, kStep, kSave, kLoad };

struct Arrival {
  Meeting meeting = Meeting::kBarrier;
  bool everywhere = false;
  uint64_t round = 0;
  std::optional<std::string> veto;
  std::vector<double> values;

  auto fields() { return std::tie(meeting, everywhere, round, veto, values); }
};

// Once all have met for a save or a load, one trainer leads the servers through it.
struct Turn {
  uint64_t ticket = 0;  // Counts the turns.
  uint64_t leader = 0;
};

// Where a server stands when a team has ended. See Client::form_team().
struct Standing {
  uint64_t team = 0;
  Rounds rounds;
  bool applied = false;  // The last barrier has used its pushes.

  auto fields() { return std::tie(team, rounds, applied); }
};

// Brings a server level with the one that is furthest. With members, it also begins their team.
struct Regrouping {
  Standing furthest;
  std::vector<TeamMember> members;

  auto fields() { return std::tie(furthest, members); }
};

// psrun's word that a trainer or a server has ended.
struct Departure {
  enum class How : uint8_t { kFinished, kRestarting, kGone };

  uint32_t index = 0;
  int32_t life = 0;
  How how = How::kGone;
};

using Route = std::string;  // The transport's name for a connection.

inline size_t row_bytes(size_t width) { return sizeof(Key) + width * sizeof(float); }

inline size_t rows_per_piece(size_t width) {
  return std::max<size_t>(1, kPieceBytes / row_bytes(width));
}

// With room for so many bytes of result.
inline Frame reply_frame(ReplyHeader header, size_t size) {
  Frame frame(sizeof header + size);
  *frame.at<ReplyHeader>(0) = header;
  return frame;
}

inline Frame reply_frame(uint64_t sequence, const Answer& answer) {
  return Frame(packed(ReplyHeader{answer.status, sequence}) + answer.result);
}

}  // namespace psrun::ps
