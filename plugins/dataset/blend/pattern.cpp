#include "pattern.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

namespace m3d::blend {
namespace {

/// The turns of each source in the shortest period that gives the weights. Each has at least one.
std::vector<int64_t> quotas_for(const std::vector<double>& weights) {
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  const auto exact = [&](double weight, int32_t period) { return weight / sum * period; };
  int32_t period = 1;
  const auto is_integral = [&](double weight) {
    const double quota = exact(weight, period);
    return quota > 0.5 && std::abs(quota - std::round(quota)) < 1e-9;
  };
  while (period < Pattern::longest_period && !std::all_of(weights.begin(), weights.end(), is_integral))
    ++period;

  std::vector<int64_t> quotas;
  quotas.reserve(weights.size());
  for (const double weight : weights)
    quotas.push_back(std::max<int64_t>(1, std::llround(exact(weight, period))));
  return quotas;
}

/// Finds the source that is furthest behind without looking at all of them: a kinetic tournament. Each source
/// falls behind at a constant rate, so a match is played again only when a player has changed, or at the turn
/// at which its loser overtakes.
class Tournament {
 public:
  Tournament(const std::vector<int64_t>& quotas, int64_t period)
      : quotas_(quotas), period_(period), served_(quotas.size()), matches_(2 * quotas.size()) {
    for (int32_t source = 0; source < std::ssize(quotas); ++source)
      matches_[quotas.size() + source] = {source, period};
  }

  /// Gives a turn to its source. Turns come in order, from 0.
  int32_t take(int64_t turn) {
    catch_up(1, turn);
    const int32_t source = matches_[1].winner;
    served_[source] += period_;
    for (std::size_t match = (quotas_.size() + source) / 2; match > 0; match /= 2) play(match, turn);
    return source;
  }

 private:
  struct Match {
    int32_t winner = 0;
    int64_t expiry = 0;  ///< The first turn at which this result, or one that led to it, may be wrong.
  };

  /// In units of 1 / period of a sample.
  int64_t behind(int32_t source, int64_t turn) const { return quotas_[source] * turn - served_[source]; }

  void catch_up(std::size_t match, int64_t turn) {
    if (matches_[match].expiry > turn) return;
    catch_up(2 * match, turn);
    catch_up(2 * match + 1, turn);
    play(match, turn);
  }

  /// A tie goes to the larger quota, and then to the earlier source.
  void play(std::size_t match, int64_t turn) {
    const Match& left = matches_[2 * match];
    const Match& right = matches_[2 * match + 1];
    const auto score = [&](int32_t source) {
      return std::tuple(behind(source, turn), quotas_[source], -source);
    };
    const bool left_wins = score(left.winner) > score(right.winner);
    const int32_t winner = left_wins ? left.winner : right.winner;
    const int32_t loser = left_wins ? right.winner : left.winner;
    int64_t expiry = std::min(left.expiry, right.expiry);
    if (const int64_t gain = quotas_[loser] - quotas_[winner]; gain > 0)
      expiry = std::min(expiry, turn + (behind(winner, turn) - behind(loser, turn) + gain - 1) / gain);
    matches_[match] = {winner, expiry};
  }

  const std::vector<int64_t>& quotas_;
  int64_t period_;
  std::vector<int64_t> served_;
  std::vector<Match> matches_;  ///< Match i is between the winners of 2i and 2i + 1. The sources come last.
};

}  // namespace

Pattern::Pattern(const std::vector<double>& weights) : turns_(weights.size()) {
  const std::vector<int64_t> quotas = quotas_for(weights);
  const int64_t period = std::accumulate(quotas.begin(), quotas.end(), int64_t{0});
  Tournament tournament(quotas, period);
  sources_.reserve(period);
  for (int32_t turn = 0; turn < period; ++turn) {
    const int32_t source = tournament.take(turn);
    sources_.push_back(source);
    turns_[source].push_back(turn);
  }
}

int64_t Pattern::taken(int32_t source, int64_t turns) const {
  const std::vector<int32_t>& own = turns_[source];
  return turns / period() * quota(source) +
         (std::lower_bound(own.begin(), own.end(), turns % period()) - own.begin());
}

Pattern::Pick Pattern::pick(int64_t turn) const {
  const int32_t source = sources_[turn % period()];
  return {source, taken(source, turn)};
}

}  // namespace m3d::blend
