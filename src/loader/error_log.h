// The failures that a loader has met. For one thread at a time.
#pragma once

#include <cstdint>
#include <set>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "stoker/errors.h"

namespace stoker {

class ErrorLog {
 public:
  void add(const DataError& error) {
    in_order_.push_back(&*distinct_.insert(error).first);
    rows_.insert(error.row().value_or(-1));
  }

  std::int64_t failed_rows() const { return std::ssize(rows_); }

  std::vector<DataError> all() const {
    std::vector<DataError> errors;
    errors.reserve(in_order_.size());
    for (const DataError* error : in_order_) errors.push_back(*error);
    return errors;
  }

 private:
  struct Before {
    bool operator()(const DataError& a, const DataError& b) const {
      if (a.row() != b.row()) return a.row() < b.row();
      return std::tie(a.path(), a.reason()) < std::tie(b.path(), b.reason());
    }
  };

  // The same file fails in every epoch, and then costs only a pointer.
  std::set<DataError, Before> distinct_;
  std::vector<const DataError*> in_order_;
  std::unordered_set<std::int64_t> rows_;
};

}  // namespace stoker
