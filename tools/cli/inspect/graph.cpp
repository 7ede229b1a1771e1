#include <algorithm>
#include <map>

#include "common/command.hpp"
#include "common/json.hpp"
#include "inspect/process_table.hpp"
#include "inspect/queue_sampler.hpp"

namespace weir::cli {
namespace {

/// The live queues and processes, with edges in the direction of item flow.
struct Topology {
  struct Node {
    bool is_queue = false;
    std::string label;  // Escaped.
    Json json;
  };
  struct Edge {
    std::size_t from = 0;
    std::size_t to = 0;
    std::string role;
    bool operator==(const Edge&) const = default;
  };

  std::vector<Node> nodes;
  std::vector<Edge> edges;

  Topology(const std::vector<QueueInfo>& infos, const ProcessTable& processes) {
    for (const QueueInfo& info : infos) add_queue(info);
    for (const QueueInfo& from : infos) {
      for (const ConsumerInfo& consumer : from.consumers)
        add_feed_edges(consumer, infos, processes);
    }
  }

 private:
  void add_queue(const QueueInfo& info) {
    const std::size_t queue = nodes.size();
    const std::string state = get_queue_state(info);
    nodes.push_back({true,
                     std::format("{} {}/{}{}", escape_text(info.name), info.depth, info.capacity,
                                 state == "open" ? "" : " " + state),
                     {{"kind", "queue"},
                      {"name", info.name},
                      {"state", state},
                      {"depth", info.depth},
                      {"capacity", info.capacity}}});
    for (const ProducerInfo& producer : info.producers) {
      const bool parked = std::ranges::any_of(
          info.parked, [&](const ParkedInfo& entry) { return is_same_process(entry, producer); });
      add_edge({get_node_index(producer), queue, parked ? "parked" : "pushes"});
    }
    for (const DispatcherInfo& dispatcher : info.dispatchers) {
      add_edge({queue, get_node_index(dispatcher), dispatcher.active ? "routes" : "stands by"});
    }
    for (const ConsumerInfo& consumer : info.consumers) {
      const std::size_t node = get_node_index(consumer);
      if (!consumer.name.empty()) nodes[node].label = format_peer(consumer);
      add_edge({queue, node, "pops"});
    }
  }

  /// Adds an edge from `consumer` to each producer in its pipeline or among its descendants.
  void add_feed_edges(const ConsumerInfo& consumer, const std::vector<QueueInfo>& infos,
                      const ProcessTable& processes) {
    for (const QueueInfo& to : infos) {
      for (const ProducerInfo& producer : to.producers) {
        if (!is_same_process(consumer, producer) && processes.is_upstream_of(consumer, producer)) {
          add_edge({get_node_index(consumer), get_node_index(producer), "feeds"});
        }
      }
    }
  }

  std::size_t get_node_index(const PeerInfo& peer) {
    const auto [entry, added] = node_indexes_.try_emplace({peer.pid, peer.process}, nodes.size());
    if (added) {
      nodes.push_back({false,
                       format_peer(peer),
                       {{"kind", "process"}, {"pid", peer.pid}, {"process", peer.process}}});
    }
    return entry->second;
  }

  void add_edge(const Edge& edge) {
    if (!std::ranges::contains(edges, edge)) edges.push_back(edge);
  }

  std::map<std::pair<int, std::string>, std::size_t> node_indexes_;
};

/// Renders a tree from each source node. A visited node is printed again, but not expanded.
std::string render_tree(const Topology& graph) {
  using Edge = Topology::Edge;
  std::string text;
  std::vector<bool> visited(graph.nodes.size());
  const auto render_node = [&](this auto& self, std::size_t index,
                               const std::string& indent) -> void {
    const Topology::Node& node = graph.nodes[index];
    auto remaining_edges = std::ranges::count(graph.edges, index, &Edge::from);
    text += node.is_queue ? apply_style(Style::heading, "[" + node.label + "]") : node.label;
    text += visited[index] && remaining_edges > 0 ? " (see above)\n" : "\n";
    if (visited[index]) return;
    visited[index] = true;
    for (const Edge& edge : graph.edges) {
      if (edge.from != index) continue;
      const bool last = --remaining_edges == 0;
      const Style style = edge.role == "parked" ? Style::error : Style::plain;
      text += std::format("{}{}- {} -> ", indent, last ? '`' : '|', apply_style(style, edge.role));
      self(edge.to, indent + (last ? "   " : "|  "));
    }
  };
  for (const bool sources_only : {true, false}) {  // A cycle has no source.
    for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
      const bool is_source = !std::ranges::contains(graph.edges, index, &Edge::to);
      if (!visited[index] && (is_source || !sources_only)) render_node(index, "");
    }
  }
  return text;
}

/// Mermaid and DOT both accept numeric character entities, with different prefixes.
std::string escape_entities(std::string_view text, std::string_view entity_prefix) {
  std::string result;
  for (const char byte : text) {
    const bool special = std::string_view{"\"#&<>`\\$%;"}.contains(byte);
    result += special ? std::format("{}{:d};", entity_prefix, byte) : std::string{byte};
  }
  return result;
}

std::string render_dot(const Topology& graph) {
  std::string text = "digraph weir {\n  rankdir=LR;\n";
  for (const auto& [index, node] : std::views::enumerate(graph.nodes)) {
    text += std::format("  n{} [shape={}, label=<{}>];\n", index, node.is_queue ? "box" : "ellipse",
                        escape_entities(node.label, "&#"));
  }
  for (const Topology::Edge& edge : graph.edges) {
    text += std::format("  n{} -> n{} [label=\"{}\"];\n", edge.from, edge.to, edge.role);
  }
  return text + "}\n";
}

std::string render_mermaid(const Topology& graph) {
  std::string text = "flowchart LR\n";
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const std::string name = escape_entities(graph.nodes[i].label, "#");
    text += graph.nodes[i].is_queue ? std::format("  n{}[(\"{}\")]\n", i, name)
                                    : std::format("  n{}(\"{}\")\n", i, name);
  }
  for (const Topology::Edge& edge : graph.edges) {
    text += std::format("  n{} -->|{}| n{}\n", edge.from, edge.role, edge.to);
  }
  return text;
}

Json graph_to_json(const Topology& graph) {
  Json json{{"nodes", Json::array()}, {"edges", Json::array()}};
  for (const Topology::Node& node : graph.nodes) json["nodes"].push_back(node.json);
  for (const Topology::Edge& edge : graph.edges) {
    json["edges"].push_back({{"from", edge.from}, {"to", edge.to}, {"role", edge.role}});
  }
  return json;
}

struct GraphCommand {
  using Renderer = std::string (*)(const Topology&);

  std::vector<std::string> names;
  Renderer render = render_tree;
  bool json = false;

  void declare_options(Command command) {
    command.add_list("NAME", names, "The queues (default all)");
    const Option format = command.add_choice<Renderer>(
        "--format", render,
        {{"text", render_tree}, {"dot", render_dot}, {"mermaid", render_mermaid}}, "Default text");
    command.add_json_flag(json).excludes(format);
    command.set_examples({"weir graph", "weir graph --format dot | dot -Tsvg > pipeline.svg"});
  }

  [[nodiscard]] ExitCode run() const {
    QueueSampler sampler{names};
    const Topology graph{sampler.take_snapshot(), ProcessTable{}};
    json ? print_json(graph_to_json(graph)) : write_stdout(render(graph));
    sampler.log_unreadable();
    return ExitCode::success;
  }
};

const CommandRegistrar<GraphCommand> graph_command{
    "graph", "Draw the live pipeline of processes and queues"};

}  // namespace
}  // namespace weir::cli
