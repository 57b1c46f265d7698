#pragma once

#include "orchestrator/leader/leader_view.hpp"

namespace psrun {

/// Keeps one attempt's View up to date with what the nodes report of their processes.
class ViewKeeper {
 public:
  /// It goes on from `published`, or else from the record's plan, and puts each new version there.
  ViewKeeper(const LeaderView& job, std::shared_ptr<const View>& published);

  /// It may be ahead of the published one.
  const View& view() const { return view_; }

  void hear(const NodeRecord& node);

  /// The node's trainers leave the view, and its servers are to give up their slots.
  void retire(int rank);
  /// The same, for a node whose processes are gone.
  void bury(int rank);
  /// The record's plan has a new node there.
  void admit(int rank);
  void count_resize(const Cause& cause, int nodes);
  void end() { changed_ |= !std::exchange(view_.is_ending, true); }

  bool has_node(int rank) const;
  bool has_trainer_beside(int rank) const;
  bool has_finished_trainer() const;
  bool holds_a_slot(ProcessId server) const;
  /// How the slots stand, once nodes leave or have gone.
  enum class Rows : std::uint8_t { kMoved, kCopied, kOnlyOnLeavers, kLost };
  Rows rows() const;

  /// Publishes what has changed, unless the last version is too recent.
  void advance();
  void publish();
  Time next_deadline() const { return changed_ ? pause_until_ : kNever; }
  bool is_published() const { return !changed_; }

 private:
  void hear_of_trainer(Member& known, const Member& heard);
  void hear_of_server(Member& known, const Member& heard);
  bool all_declared() const;
  void index_members();
  bool is_on(const Member& member, int rank) const {
    return job_.record.plan->processes[member.process].node == rank;
  }

  const LeaderView job_;
  std::shared_ptr<const View>& published_;
  View view_;
  std::vector<Member*> members_;  ///< By process.
  bool changed_ = false;
  bool has_new_declaration_ = false;
  Time pause_until_{};
};

}  // namespace psrun
