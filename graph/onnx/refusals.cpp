#include "graph/onnx/refusals.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "base/text.hpp"

namespace kstamp::graph::onnx {
namespace {

constexpr std::size_t listed_groups = 32, listed_names = 12, listed_cuts = 8;

}  // namespace

void Refusals::add(std::string_view name, std::string_view kind, const std::string& reason) {
  ++count_;
  const std::string shown = printable(kind);
  auto group =
      std::ranges::find_if(groups_, [&](const Group& g) { return g.kind == shown && g.reason == reason; });
  if (group == groups_.end()) {
    if (groups_.size() == listed_groups) {
      ++unlisted_[unlisted_.size() < listed_groups || unlisted_.contains(shown) ? shown : "others"];
      return;
    }
    group = groups_.insert(group, {shown, reason});
  }
  ++group->count;
  if (group->names.size() < listed_names) group->names.push_back(json::excerpt(name));
}

void Refusals::add_cut(std::string_view value) {
  const std::string shown = printable(value);
  if (cuts_.size() < listed_cuts && std::ranges::count(cuts_, shown) == 0) cuts_.push_back(shown);
}

std::string Refusals::message() const {
  std::string lines = text("{} {} cannot be compiled:\n", count_, count_ == 1 ? "node" : "nodes");
  for (const Group& group : groups_) {
    const i64 more = group.count - std::ssize(group.names);
    lines += text("  {}{} ({}): {}.\n", join(group.names), more > 0 ? text(" and {} more", more) : "",
                  group.kind, group.reason);
  }
  std::vector<std::string> rest;
  for (const auto& [kind, count] : unlisted_) rest.push_back(text("{} ({})", count, kind));
  if (!rest.empty()) lines += text("  And {}.\n", join(rest));
  if (!cuts_.empty()) {
    lines += text("Cut the model before {} with --output {}, or with OnnxOptions::outputs. ",
                  count_ == 1 ? "it" : "them", join(cuts_, ","));
  }
  return lines + "docs/onnx.md lists what is supported.";
}

}  // namespace kstamp::graph::onnx
