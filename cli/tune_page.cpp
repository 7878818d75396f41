// The report of a sweep: one web page, with no script and nothing to fetch.
#include <algorithm>
#include <cmath>
#include <set>

#include "cli/rows.hpp"
#include "cli/tune_results.hpp"
#include "plan/setting.hpp"

namespace kstamp::cli {
namespace {

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>kstamp tuning report</title><style>
:root { color-scheme: light dark; --faint: #8883; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
h3 { margin: 0; font-size: 1em; }
h3, p, .wrap { overflow-wrap: anywhere; }
code { font-size: .9em; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .6em; text-align: right; }
.scroll { overflow-x: auto; }
.list { width: 100%; }
.list tr { border-bottom: 1px solid var(--faint); }
.list .wrap { text-align: left; min-width: 12rem; }
.note { opacity: .75; }
.bad { color: #d43; }
.track { min-width: 11rem; height: .8em; background: var(--faint); }
.track div { height: 100%; background: #2a78b8; }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(34rem, 100%), 1fr)); gap: 1rem; }
section { border: 1px solid var(--faint); border-radius: 6px; padding: 1rem; min-width: 0; }
section:target { border-color: #2a78b8; }
.heat { border-collapse: separate; border-spacing: 2px; margin-bottom: .6em; }
.heat th, .heat td { text-align: center; min-width: 2.6em; }
.heat td { background: #8881; }
.heat .best { font-weight: 700; outline: 2px solid #e8912d; outline-offset: -2px; }
.key span { display: inline-block; padding: .1em .6em; }
.descent { width: 100%; max-width: 34rem; font-size: 11px; fill: currentColor; }
.descent path { fill: none; stroke: #2a78b8; stroke-width: 2; }
.descent .axes { stroke: #8888; stroke-width: 1; }
.descent circle { fill: #8888; }
summary { cursor: pointer; }
</style></head><body>
)";

std::string escaped(std::string_view words) {
  std::string safe;
  for (const char c : words) {
    const bool is_markup = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    safe += is_markup ? text("&#{};", int{c}) : std::string(1, c);
  }
  return safe;
}

/// Dark at the best time, and pale from twice that.
std::string shade(double ratio) {
  const double paleness = std::sqrt(std::clamp(std::log2(ratio), 0.0, 1.0));
  const double lightness = 26 + 68 * paleness;
  return text("background:hsl(207,62%,{:.0f}%);color:{}", lightness, lightness < 48 ? "#fff" : "#000");
}

std::string time_cell(const Trial* trial) {
  return trial != nullptr && is_right(*trial) ? text("<td>{:.2f}</td>", trial->microseconds) : "<td>–</td>";
}

struct HeatAxis {
  std::string name;
  std::set<TuneValue> values;
};

/// The two constants to plot: of those that vary, tile sizes first, and then those with the most values.
std::vector<HeatAxis> heat_axes(const std::vector<const Trial*>& trials) {
  std::map<std::string, std::set<TuneValue>> values;
  for (const Trial* trial : trials) {
    for (const auto& [name, value] : trial->tile) values[name].insert(value);
  }
  std::vector<HeatAxis> axes;
  axes.reserve(values.size());
  for (const auto& [name, seen] : values) axes.push_back({name, seen});
  const auto interest = [](const HeatAxis& axis) {
    const bool is_size = axis.name.starts_with("BLOCK_") && axis.name != "BLOCK_K";
    return std::tuple(axis.values.size() > 1, is_size, axis.values.size());
  };
  std::stable_sort(axes.begin(), axes.end(),
                   [&](const auto& a, const auto& b) { return interest(a) > interest(b); });
  axes.resize(std::min<std::size_t>(axes.size(), 2));
  std::sort(axes.begin(), axes.end(), [](const auto& a, const auto& b) { return a.name < b.name; });
  return axes;
}

std::string heat_cell(const std::vector<const Trial*>& trials, const TuneValues& place, const Trial& best) {
  const Trial* fastest = nullptr;
  bool was_tried = false;
  for (const Trial* trial : trials) {
    if (!std::includes(trial->tile.begin(), trial->tile.end(), place.begin(), place.end())) continue;
    was_tried = true;
    if (!is_right(*trial) || fastest == &best) continue;
    if (fastest == nullptr || trial == &best || trial->microseconds < fastest->microseconds) fastest = trial;
  }
  if (fastest == nullptr) return was_tried ? R"(<td class="bad">failed</td>)" : "<td></td>";
  return text(R"(<td{} style="{}" title="{}">{:.1f}</td>)", fastest == &best ? R"( class="best")" : "",
              shade(fastest->microseconds / best.microseconds), escaped(tuning::to_words(fastest->tile)),
              fastest->microseconds);
}

std::string heat_map(const TuneResult& result, const Trial& best) {
  std::vector<const Trial*> trials;
  for (const Trial& trial : result.trials) {
    if (trial.strategy == best.strategy) trials.push_back(&trial);
  }
  const std::vector<HeatAxis> axes = heat_axes(trials);
  if (axes.empty()) return {};
  // With one constant there is one row.
  const bool has_rows = axes.size() == 2;
  const HeatAxis& across = axes.back();
  const HeatAxis down = has_rows ? axes[0] : HeatAxis{"", {std::string()}};
  const auto heading = [](const TuneValue& value) {
    return text("<th>{}</th>", escaped(tuning::to_words({{"", value}}).substr(1)));
  };
  std::string html = text(
      R"(<div class="scroll"><table class="heat"><tr><th></th><th colspan="{}">{}</th></tr><tr><th>{}</th>)",
      across.values.size(), escaped(across.name), escaped(down.name));
  for (const TuneValue& column : across.values) html += heading(column);
  for (const TuneValue& row : down.values) {
    html += "</tr>\n<tr>" + heading(row);
    for (const TuneValue& column : across.values) {
      TuneValues place{{across.name, column}};
      if (has_rows) place.emplace(down.name, row);
      html += heat_cell(trials, place, best);
    }
  }
  return html + "</tr></table></div>\n";
}

/// The best time so far as a line, and each right trial as a dot. The scale of time is logarithmic.
std::string descent_chart(const TuneResult& result) {
  constexpr double left = 60, right = 510, top = 10, bottom = 110;
  std::map<std::size_t, double> times;
  for (const Trial& trial : result.trials) {
    if (is_right(trial) && trial.microseconds > 0) times[trial.order] = trial.microseconds;
  }
  if (times.size() < 2) return {};
  const double least =
      std::ranges::min_element(times, {}, [](const auto& time) { return time.second; })->second;
  // Slower trials lie on the top edge, so that they do not flatten the line.
  const double most = std::max(times.begin()->second, 1.5 * least);
  const auto last = static_cast<double>(std::max(result.trials.size(), times.rbegin()->first));
  const auto x = [&](std::size_t order) { return left + (right - left) * static_cast<double>(order) / last; };
  const auto y = [&](double time) {
    return bottom - 5 - (bottom - 5 - top) * std::min(1.0, std::log(time / least) / std::log(most / least));
  };

  double best = times.begin()->second;
  std::string line = text("M{:.1f} {:.1f}", x(times.begin()->first), y(best));
  std::string dots;
  for (const auto& [order, time] : times) {
    dots += text(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2"/>)", x(order), y(time));
    if (time < best) line += text("H{:.1f}V{:.1f}", x(order), y(best = time));
  }
  return text(
      R"(<svg class="descent" viewBox="0 0 520 130" role="img" aria-label="best time against trials">)"
      R"(<path class="axes" d="M{0} {2}V{3}H{1}"/>{4}<path d="{5}H{1}"/><g text-anchor="end">)"
      R"(<text x="55" y="14">{6:.1f} µs</text><text x="55" y="109">{7:.1f} µs</text>)"
      R"(<text x="{1}" y="125">best time over {8} trials</text></g></svg>)"
      "\n",
      left, right, top, bottom, dots, line, most, least, last);
}

std::string unreached_list(const TuneResults& results) {
  const std::string summary = what_was_not_reached(results);
  if (summary.empty()) return {};
  std::string html =
      text("<h2>Not reached</h2>\n<p>{} The same command goes on from here.</p><ul>\n", summary);
  for (std::size_t i = 0; i < results.rows.size(); ++i) {
    const auto& [row, result] = results.rows[i];
    if (result.complete || result.error) continue;
    html += text("<li><a href=\"#p{}\">{}</a>: {} of {} candidates tried</li>\n", i, escaped(label_of(row)),
                 result.trials.size(), result.candidates);
  }
  return html + "</ul>";
}

std::string trial_list(const TuneResult& result) {
  std::vector<const Trial*> trials;
  for (const Trial& trial : result.trials) trials.push_back(&trial);
  const auto rank = [&](const Trial* t) {
    return std::tuple(t != best_of(result), !is_right(*t), t->microseconds);
  };
  std::stable_sort(trials.begin(), trials.end(),
                   [&](const Trial* a, const Trial* b) { return rank(a) < rank(b); });
  const auto failed =
      std::count_if(trials.begin(), trials.end(), [](const Trial* t) { return !is_right(*t); });
  std::string html = text(
      R"(<details><summary>{} of {} candidates tried{}</summary><div class="scroll"><table class="list"><tr>)"
      R"(<th class="wrap">kernel</th><th>µs</th><th>estimate</th><th>spills</th><th>outcome</th></tr>)",
      trials.size(), result.candidates,
      failed > 0 ? text(R"(, <span class="bad">{} failed</span>)", failed) : "");
  for (const Trial* trial : trials) {
    html += text(
        R"(<tr><td class="wrap"><code>{}</code><div class="bad">{}</div></td>{}<td>{:.2f}</td><td>{}</td><td>{}</td></tr>)",
        escaped(kernel_of(*trial)), escaped(trial->message), time_cell(trial), trial->estimated_microseconds,
        trial->spill_bytes,
        trial == best_of(result)      ? "best"
        : trial == default_of(result) ? "default"
                                      : to_string(trial->outcome));
    html += '\n';
  }
  return html + "</table></div></details>\n";
}

std::string summary_row(std::size_t number, const WorkloadRow& row, const TuneResult& result) {
  std::string html = text(R"(<tr><td class="wrap"><a href="#p{}">{}</a></td>{})", number,
                          escaped(label_of(row)), time_cell(default_of(result)));
  const Trial* best = best_of(result);
  if (best == nullptr) return html + text("<td colspan=\"5\">{}</td></tr>\n", verdict_of(result));
  html += time_cell(best);
  html += default_of(result) != nullptr
              ? text("<td>{:.2f}×</td>", default_of(result)->microseconds / best->microseconds)
              : "<td>–</td>";
  const double floor = result.floor_microseconds;
  if (floor <= 0) return html + "<td colspan=\"3\">no floor is known</td></tr>\n";
  return html +
         text(
             R"(<td>{:.2f}</td><td>{:.2f}×</td><td><div class="track"><div style="width:{:.0f}%"></div></div></td></tr>)",
             floor, best->microseconds / floor, 100 * std::min(1.0, floor / best->microseconds)) +
         '\n';
}

std::string card(std::size_t number, const WorkloadRow& row, const TuneResult& result) {
  std::string html = text(R"(<section id="p{}"><h3>{}</h3><p><code>{}</code></p>)", number,
                          escaped(label_of(row)), escaped(verdict_of(result)));
  if (result.error) html += text(R"(<p class="bad">{}</p>)", escaped(result.error->what()));
  if (const Trial* best = best_of(result)) html += heat_map(result, *best) + descent_chart(result);
  if (!result.trials.empty()) html += trial_list(result);
  return html + "</section>\n";
}

}  // namespace

std::string as_html(const TuneResults& results) {
  std::string html(head);
  html += text("<h1>Tuning on {}</h1>\n<p>{} problems in {:.1f} s.", escaped(results.target.name),
               results.rows.size(), results.seconds);
  if (const std::optional<double> gain = mean_gain(results))
    html += text(" The winners are <b>{:.2f}×</b> as fast as the defaults, in geometric mean.", *gain);
  html += "</p>" + unreached_list(results);
  html += R"(<h2>Distance from the floor</h2>
<p class="note">The floor is the least time that the GPU's memory and arithmetic allow. A full bar has reached it.</p>
<div class="scroll"><table class="list"><tr><th class="wrap">problem</th><th>default µs</th><th>best µs</th>
<th>gain</th><th>floor µs</th><th>best ÷ floor</th><th></th></tr>
)";
  for (std::size_t i = 0; i < results.rows.size(); ++i)
    html += summary_row(i, results.rows[i].row, results.rows[i].result);
  html += R"(</table></div><h2>Tile sizes</h2>
<p class="note">Microseconds of the winning strategy's fastest trial with those values. The winner is framed, and an
empty cell was not tried.</p><p class="key">Time ÷ best: )";
  for (const double ratio : {1.0, 1.05, 1.2, 1.5, 2.0})
    html += text(R"(<span style="{}">{}×</span>)", shade(ratio), ratio);
  html += "</p><div class=\"cards\">\n";
  for (std::size_t i = 0; i < results.rows.size(); ++i)
    html += card(i, results.rows[i].row, results.rows[i].result);
  return html + "</div></body></html>\n";
}

}  // namespace kstamp::cli
