#include <vector>

#include "python/jobs.hpp"
#include "python/module.hpp"
#include "python/waiting.hpp"
#include "weir/jobs/processor.hpp"

namespace weir::python {
namespace {

/// The library copies and destroys its functions on threads that do not hold the GIL.
std::shared_ptr<py::object> share_callable(py::handle function, const char* parameter) {
  if (PyCallable_Check(function.ptr()) == 0) throw_type_error(function, parameter, "callable");
  return {new py::object{py::reinterpret_borrow<py::object>(function)}, [](py::object* owned) {
            const WithGil gil;
            delete owned;
          }};
}

jobs::Verdict to_verdict(py::handle result) {
  if (result.is_none()) return jobs::ok();
  if (!py::isinstance(result, get_job_type("Verdict"))) {
    return jobs::ok(to_text(result, "a handler's result"));
  }
  const std::string kind = to_text(result.attr("kind"), "kind");
  std::string text = to_text(result.attr("text"), "a verdict's text");
  if (kind == "ok") return jobs::ok(std::move(text));
  if (kind == "retry") return jobs::retry(std::move(text));
  if (kind == "error") return jobs::error(std::move(text));
  if (kind != "rate_limited") throw py::value_error{std::format("unknown verdict kind '{}'", kind)};
  return jobs::rate_limited(to_duration(result.attr("interval"), "interval"), std::move(text));
}

jobs::Handler to_handler(py::handle handler) {
  if (py::bool_{py::module_::import("inspect").attr("iscoroutinefunction")(handler)}) {
    throw py::type_error{"a handler cannot be async; wrap it in a function that calls asyncio.run"};
  }
  return [function = share_callable(handler, "handler")](const jobs::Job& job) {
    std::stop_source stop;
    const std::stop_callback link{job.stop, [&stop] { stop.request_stop(); }};
    const WithGil gil;
    try {
      return to_verdict(
          (*function)(make_record(get_job_type("Job"), job.id, job.type, job.tenant, job.limit,
                                  from_bytes(job.payload), job.attempt, stop)));
    } catch (const py::error_already_set& error) {
      return jobs::retry(error.what());
    }
  };
}

jobs::Pool to_pool(py::handle pool) {
  if (!py::isinstance(pool, get_job_type("Pool"))) throw_type_error(pool, "a pool", "a Pool");
  const auto to_path = [](py::handle value, const char* parameter) {
    return to_text(steal_result(PyOS_FSPath(value.ptr())), parameter);
  };
  jobs::Pool result{.type = to_text(pool.attr("type"), "type"),
                    .linked = py::bool_{pool.attr("linked")},
                    .count = to_count(pool.attr("count"), "count"),
                    .paused = py::bool_{pool.attr("paused")},
                    .timeout = to_duration(pool.attr("timeout"), "timeout"),
                    .directory = to_path(pool.attr("directory"), "directory")};
  if (const py::object handler = pool.attr("handler"); is_given(handler)) {
    result.handler = to_handler(handler);
  }
  if (py::isinstance<py::str>(pool.attr("command"))) {
    throw py::type_error{"command must be a list of arguments, not a str: no shell splits it"};
  }
  for (const py::handle argument : pool.attr("command")) {
    result.command.push_back(to_path(argument, "command"));
  }
  if (const py::object tenant = pool.attr("tenant"); is_given(tenant)) {
    result.tenant = to_text(tenant, "tenant");
  }
  if (const py::object backoff = pool.attr("backoff"); is_given(backoff)) {
    result.backoff = {to_duration(backoff.attr("first"), "first"),
                      to_duration(backoff.attr("cap"), "cap")};
  }
  // Iteration borrows its references, so it uses a copy that no conversion can mutate.
  for (const auto& [name, value] : py::dict{py::dict{pool.attr("environment")}.attr("copy")()}) {
    result.environment[to_text(name, "a variable's name")] = to_text(value, "a variable's value");
  }
  return result;
}

std::vector<jobs::Pool> to_pools(py::handle pools) {
  std::vector<jobs::Pool> result;
  for (const py::handle pool : py::iter(pools)) result.push_back(to_pool(pool));
  return result;
}

/// A processor's destructor joins threads that may be waiting for the GIL.
struct ProcessorDeleter {
  void operator()(jobs::Processor* processor) const {
    call_without_gil([=] { delete processor; });
  }
};
using OwnedProcessor = std::unique_ptr<jobs::Processor, ProcessorDeleter>;

OwnedProcessor make_processor(const jobs::Store& store, py::handle pools, py::handle keep_done,
                              py::handle keep_failed, py::handle log) {
  jobs::ProcessorOptions options;
  if (is_given(keep_done)) options.keep_done = to_duration(keep_done, "keep_done");
  if (is_given(keep_failed)) options.keep_failed = to_duration(keep_failed, "keep_failed");
  if (is_given(log)) {
    options.log = [function = share_callable(log, "log")](std::string_view line) {
      const WithGil gil;
      try {
        (*function)(from_text(line));
      } catch (py::error_already_set& error) {
        error.discard_as_unraisable(*function);
      }
    };
  }
  const std::vector<jobs::Pool> new_pools = to_pools(pools);
  return call_without_gil(
      [&] { return OwnedProcessor{new jobs::Processor{store, new_pools, options}}; });
}

}  // namespace

void bind_processor(py::module_& module) {
  py::class_<jobs::Processor, OwnedProcessor>(
      module, "Processor", py::is_final(), py::module_local(),
      "Takes due jobs from a store, as many as its workers have demand for.")
      .def(py::init(&make_processor), py::arg("store"), py::arg("pools"), py::kw_only(),
           optional_arg("keep_done"), optional_arg("keep_failed"), optional_arg("log"))
      .def(
          "run",
          [](jobs::Processor& self, py::handle stop) {
            BlockingCall{to_stop_token(stop)}.run_off_main_thread(
                [&](const std::stop_token& token) { self.run(token); }, [&] { self.abort(); });
          },
          py::kw_only(), optional_arg("stop"),
          "Work until `stop` or Ctrl-C, then let running jobs finish. A second Ctrl-C aborts.")
      .def(
          "configure",
          [](jobs::Processor& self, py::handle pools) {
            const std::vector<jobs::Pool> new_pools = to_pools(pools);
            call_without_gil([&] { self.configure(new_pools); });
          },
          py::arg("pools"), "Replace the pools, matching old to new by type and tenant.")
      .def(
          "abort", [](jobs::Processor& self) { call_without_gil([&] { self.abort(); }); },
          "End run() without a drain. Running jobs are requeued, with no attempt counted.");

  module.def(
      "serve",
      [](py::handle handler) {
        const jobs::Handler function = to_handler(handler);
        call_without_gil([&] { jobs::serve(function); });
      },
      py::arg("handler"), "The main loop of a worker process that a linked Pool started.");
}

}  // namespace weir::python
