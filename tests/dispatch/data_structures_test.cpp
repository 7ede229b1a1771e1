#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include <weir/detail/label_index.hpp>
#include <weir/policy_parts.hpp>

namespace weir::test {
namespace {

TEST(LabelIndex, MatchesAModelOnLabelsThatDifferInOneByteOrInLength) {
  std::vector<std::string> labels;
  for (std::size_t size = 0; size <= 40; ++size) {
    labels.emplace_back(size, '\0');
    for (std::size_t offset = 0; offset < size; ++offset)
      labels.emplace_back(size, '\0')[offset] = 'x';
  }
  std::mt19937 random{1};
  detail::LabelIndex index;
  std::vector<std::uint32_t> model(labels.size(), detail::LabelIndex::kNotFound);
  for (std::uint32_t step = 0; step < 100'000; ++step) {
    const std::size_t label_index = random() % labels.size();
    ASSERT_EQ(index.find(labels[label_index]), model[label_index]) << "at step " << step;
    if (model[label_index] == detail::LabelIndex::kNotFound) {
      index.insert(labels[label_index], model[label_index] = step);
    } else {
      index.erase(labels[label_index]);
      model[label_index] = detail::LabelIndex::kNotFound;
    }
  }
}

TEST(Backlog, FrontIsTheLowestSequenceForAnyPushOrder) {
  std::mt19937_64 random{1};
  policy::Backlog backlog;
  std::multiset<std::uint64_t> model;
  std::uint64_t next_sequence = 1;
  for (int step = 0; step < 100'000; ++step) {
    const bool filling = step / 20'000 % 2 == 0;  // Long enough to grow and free the ring.
    if (random() % 10 < (filling ? 8U : 1U)) {
      const std::uint64_t sequence = random() % 8 == 0 ? random() % next_sequence : next_sequence++;
      backlog.push({.sequence = sequence});
      model.insert(sequence);
    } else if (!model.empty()) {
      ASSERT_EQ(backlog.front().sequence, *model.begin());
      backlog.pop();
      model.erase(model.begin());
    }
    ASSERT_EQ(backlog.size(), model.size());
  }
}

TEST(Ranking, FirstHasTheMostDemandAndHasWaitedLongest) {
  struct ModelEntry {
    policy::ConsumerId id;
    policy::Ranking::Seat handle;
    std::size_t demand = 0;
    int waiting_since = 0;
  };
  const auto ranks_before = [](const ModelEntry& left, const ModelEntry& right) {
    return std::tie(right.demand, left.waiting_since) < std::tie(left.demand, right.waiting_since);
  };

  std::mt19937_64 random{2};
  policy::Ranking ranking;
  std::vector<ModelEntry> model;
  for (int step = 0; step < 100'000; ++step) {
    const std::uint64_t operation = random() % 20;
    if (model.size() < 2 || (operation == 0 && model.size() < 12)) {
      const auto id = static_cast<policy::ConsumerId>(step);
      model.push_back({id, ranking.add(id)});
    } else if (operation == 1) {
      std::swap(model[random() % model.size()], model.back());
      ranking.remove(model.back().handle);
      model.pop_back();
    } else if (operation < 10) {
      ModelEntry& entry = model[random() % model.size()];
      const std::size_t count = 1 + random() % 4;
      if (entry.demand == 0) entry.waiting_since = step;
      entry.demand += count;
      ranking.ask(entry.handle, count);
    } else if (ranking.demand() > 0) {
      std::ranges::sort(model, ranks_before);
      ASSERT_EQ(ranking.first(), model[0].id);
      ASSERT_EQ(ranking.first_demand(), model[0].demand);
      ASSERT_EQ(ranking.first_run_length(),
                std::max<std::size_t>(1, model[0].demand - model[1].demand));
      const std::size_t count = random() % 3 == 0 ? 1 + random() % model[0].demand : 1;
      ranking.take(count);
      model[0].demand -= count;
      model[0].waiting_since = step;
    }
    std::size_t total_demand = 0;
    for (const ModelEntry& entry : model) total_demand += entry.demand;
    ASSERT_EQ(ranking.demand(), total_demand);
    ASSERT_EQ(ranking.size(), model.size());
  }
}

}  // namespace
}  // namespace weir::test
