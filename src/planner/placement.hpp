#pragma once

#include <functional>
#include <string>
#include <vector>

#include "planner/job_spec.hpp"

namespace psrun {

constexpr int kFirstPort = 6170;

/// What psrun found out about the machine that it runs on.
struct Machine {
  std::string address = "127.0.0.1";  ///< Numeric: what other nodes and processes connect to.
  std::string name;                   ///< What people call it. Empty: the address.
  std::string interface;
  std::vector<int> cores = {0};  ///< The affinity mask.
  int usable_cores = 1;          ///< Fewer than `cores` under a CPU quota.
  Strings gpus;
  Environment environment;             ///< psrun's own, which roles inherit.
  bool has_other_accelerator = false;  ///< Of a kind that psrun does not deal out.
  bool nccl_file_names_interface = false;

  const std::string& label() const { return name.empty() ? address : name; }
};

/// One node's part of the job: a port for each of its processes, role by role.
struct Offer {
  std::string address;
  std::string name;
  std::vector<std::vector<int>> ports;
  int meeting_port = 0;
  std::string log_dir;  ///< For reports only: other nodes never open it.

  // The leader sets these, when it resizes an attempt in place.
  bool is_vacant = false;  ///< The node has gone, and its seat keeps its processes' names.
  int lives_before = 0;    ///< Its processes' restart count begins so much higher.
};

/// The offers of all nodes, in rank order.
using Roster = std::vector<Offer>;

/// Throws a usage error if the job is empty, too large, or cannot be placed on its nodes.
void check_placement(const JobSpec& spec, const Machine& machine);

/// How many open files the node may need. A rank of -1 counts no process.
std::size_t descriptors_needed(const JobSpec& spec, NodePosition node, const Machine& machine);

/// Throws Error if that is over `limit`.
void check_descriptors(const JobSpec& spec, NodePosition node, const Machine& machine,
                       std::size_t limit);

/// The rank of the node that an explicit endpoint lies on.
int rank_of(const JobSpec& spec, const Endpoint& endpoint);

/// How many processes of the role the node carries.
int count_on_node(const JobSpec& spec, const RoleSpec& role, NodePosition node,
                  const Machine& machine);

/// Claims a port and says whether that worked. If the port is `required`, it throws instead.
using ClaimPort = std::function<bool(int port, bool required)>;

/// Gives each of the node's processes a port: the ones asked for, otherwise the first free ones.
Offer make_offer(const JobSpec& spec, NodePosition node, const Machine& machine,
                 const ClaimPort& claim);

/// Whether an offer from another node has the shape that this job needs.
bool offer_fits(const JobSpec& spec, NodePosition node, const Offer& offer);

/// The roster that the job would get if every port were free and every node like this one.
Roster imagine_roster(const JobSpec& spec, const Machine& machine);

/// A name or IPv4 address, which no program could take for an option.
bool is_host_name(std::string_view text);
bool is_numeric_address(std::string_view text);

}  // namespace psrun
