#include "kstamp/problem.hpp"

#include "plan/op.hpp"

namespace kstamp {

std::string Problem::to_json() const { return op_->row(op_->pins()); }

std::string_view Problem::op() const { return op_->name(); }

const std::vector<Argument>& Problem::arguments() const { return op_->signature().arguments(); }

}  // namespace kstamp
