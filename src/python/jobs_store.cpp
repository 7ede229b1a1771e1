#include <algorithm>
#include <climits>
#include <vector>

#include "python/jobs.hpp"
#include "python/module.hpp"
#include "python/waiting.hpp"
#include "weir/jobs/store.hpp"

namespace weir::python {
namespace {

using jobs::Store;
using ReleaseGil = py::call_guard<py::gil_scoped_release>;
using Seconds = std::chrono::duration<double>;

template <class Int>
Int to_integer(py::handle value, const char* parameter) {
  if (PyIndex_Check(value.ptr()) == 0) throw_type_error(value, parameter, "an int");
  const long long integer = PyLong_AsLongLong(value.ptr());
  if (PyErr_Occurred() != nullptr) throw py::error_already_set{};
  if (!std::in_range<Int>(integer))
    throw py::value_error{std::format("{} is out of range: {}", parameter, integer)};
  return static_cast<Int>(integer);
}

jobs::Time to_time(py::handle value) {
  const auto microseconds =
      to_integer<std::int64_t>(get_job_type("to_microseconds")(value), "a time");
  constexpr std::int64_t kMaxMicroseconds = INT64_MAX / 1000;
  if (microseconds < -kMaxMicroseconds || microseconds > kMaxMicroseconds) {
    throw py::value_error{"a time must lie between the years 1678 and 2261"};
  }
  return jobs::Time{std::chrono::microseconds{microseconds}};
}

py::object from_time(jobs::Time time) {
  return get_job_type("from_microseconds")(time.time_since_epoch() / std::chrono::microseconds{1});
}

py::object from_duration(jobs::Duration duration) {
  return duration == jobs::Duration{} ? py::none() : py::cast(Seconds{duration}.count());
}

jobs::NewJob to_new_job(py::handle job) {
  if (!py::isinstance(job, get_job_type("NewJob"))) throw_type_error(job, "a job", "a NewJob");
  jobs::NewJob result{.type = to_text(job.attr("type"), "type"),
                      .payload = to_text(job.attr("payload"), "payload"),
                      .options = {.tenant = to_text(job.attr("tenant"), "tenant"),
                                  .priority = to_integer<int>(job.attr("priority"), "priority"),
                                  .unique_id = to_text(job.attr("unique_id"), "unique_id"),
                                  .timeout = to_duration(job.attr("timeout"), "timeout"),
                                  .limit = to_text(job.attr("limit"), "limit")},
                      .delay = to_duration(job.attr("delay"), "delay")};
  if (const py::object attempts = job.attr("attempts"); is_given(attempts)) {
    result.options.attempts = to_integer<int>(attempts, "attempts");
  }
  if (const py::object at = job.attr("at"); is_given(at)) result.at = to_time(at);
  return result;
}

py::object from_options(const jobs::JobOptions& options) {
  return make_record(get_job_type("JobOptions"), options.tenant, options.priority,
                     options.unique_id, options.attempts, from_duration(options.timeout),
                     options.limit);
}

py::object from_job(const jobs::JobInfo& job) {
  return make_record(get_job_type("JobInfo"), job.id, job.type, from_bytes(job.payload),
                     from_options(job.options), job.state, job.attempt, from_time(job.created),
                     from_time(job.due), job.finished.transform(from_time), from_bytes(job.result),
                     job.error);
}

py::object from_schedule(const jobs::ScheduleInfo& schedule) {
  const py::object every =
      schedule.interval != jobs::Duration{}
          ? from_duration(schedule.interval)
          : make_record(get_job_type("Cron"), schedule.cron.expression, schedule.cron.zone);
  return make_record(get_job_type("ScheduleInfo"), schedule.name, schedule.type,
                     from_bytes(schedule.payload), from_options(schedule.options), every,
                     from_time(schedule.next));
}

py::object from_halt(const jobs::Halt& halt) {
  return make_record(get_job_type("Halt"), halt.limit, halt.type, halt.tenant,
                     from_time(halt.until));
}

py::list enqueue_many(const Store& store, py::handle batch) {
  std::vector<jobs::NewJob> new_jobs;
  for (const py::handle job : py::iter(batch)) new_jobs.push_back(to_new_job(job));
  const py::object type = get_job_type("Enqueued");
  return make_list(call_without_gil([&] { return store.enqueue(new_jobs); }),
                   [&](const jobs::Enqueued& entry) { return type(entry.id, entry.duplicate); });
}

py::object enqueue(const Store& store, py::handle type, py::handle payload,
                   const py::kwargs& options) {
  return enqueue_many(store, py::make_tuple(get_job_type("NewJob")(type, payload, **options)))[0];
}

py::object enqueue_every(const Store& store, py::handle every, py::handle type, py::handle payload,
                         const py::kwargs& options) {
  if (options.contains("at") || options.contains("delay")) {
    throw py::type_error{"a recurring job takes neither `at` nor `delay`"};
  }
  const jobs::NewJob job = to_new_job(get_job_type("NewJob")(type, payload, **options));
  const auto add = [&](const auto& timing) {
    return from_schedule(call_without_gil(
        [&] { return store.enqueue_every(timing, job.type, job.payload, job.options); }));
  };
  if (!py::isinstance(every, get_job_type("Cron"))) return add(to_duration(every, "every"));
  return add(jobs::Cron{to_text(every.attr("expression"), "expression"),
                        to_text(every.attr("zone"), "zone")});
}

py::list list_jobs(const Store& store, py::handle state, py::handle type, py::handle tenant,
                   py::handle after, py::handle max_count, bool payloads) {
  using enum jobs::State;
  jobs::Filter filter{
      .state = to_choice(state, "state", {waiting, running, done, failed, cancelled}),
      .after = to_integer<jobs::JobId>(after, "after"),
      .max_count = to_count(max_count, "most"),
      .payloads = payloads};
  if (is_given(type)) filter.type = to_text(type, "type");
  if (is_given(tenant)) filter.tenant = to_text(tenant, "tenant");
  return make_list(call_without_gil([&] { return store.list(filter); }), from_job);
}

py::object wait_for_job(const Store& store, jobs::JobId id, py::handle timeout, py::handle stop) {
  const Timeout duration = to_timeout(timeout);
  Result<jobs::JobInfo> job = Outcome::cancelled;
  BlockingCall{to_stop_token(stop)}.run_off_main_thread(
      [&](const std::stop_token& token) { job = store.wait(id, {duration, token}); });
  if (job) return from_job(*job);
  raise_wait_error(job.outcome(), std::format("the wait for job {}", id));
}

template <bool (Store::*remove)(std::string_view) const>
bool remove_named(const Store& store, py::handle name) {
  const std::string text = to_text(name, "name");
  return call_without_gil([&] { return (store.*remove)(text); });
}

}  // namespace

py::object get_job_type(const char* name) {
  return py::module_::import("weir._job_types").attr(name);
}

jobs::Duration to_duration(py::handle value, const char* parameter) {
  if (!is_given(value)) return {};
  // Clamps to a value that the library rejects and that does not overflow.
  const Seconds bound = 2 * jobs::limits::kDuration;
  return std::chrono::round<jobs::Duration>(
      std::clamp(to_seconds(value, parameter), -bound, bound));
}

void bind_store(py::module_& module) {
  py::class_<Store>(module, "Store", py::is_final(), py::module_local(),
                    "A job store, for any thread but not across a fork. `location` is a SQLite "
                    "file's path or a postgres:// URL.")
      .def(py::init([](py::handle location, bool create) {
             const std::string text =
                 to_text(steal_result(PyOS_FSPath(location.ptr())), "location");
             return call_without_gil([&] { return Store::open(text, {.create = create}); });
           }),
           py::arg("location"), py::kw_only(), py::arg("create") = true)
      .def_property_readonly("name", [](const Store& self) { return from_text(self.name()); })
      .def("enqueue", &enqueue, py::arg("type"), py::arg("payload") = py::bytes{},
           "Add a job. The keywords are NewJob's.")
      .def("enqueue_many", &enqueue_many, py::arg("jobs"),
           "Add the jobs atomically, in one commit.")
      .def("enqueue_every", &enqueue_every, py::arg("every"), py::arg("type"),
           py::arg("payload") = py::bytes{},
           "Add or replace a recurring job, on an interval or a Cron. Safe to call at each start.")
      .def("unschedule", &remove_named<&Store::unschedule>, py::arg("name"))
      .def("cancel", &Store::cancel, ReleaseGil{}, py::arg("id"), "False if finished or unknown.")
      .def("retry", &Store::retry, ReleaseGil{}, py::arg("id"),
           "False if running, done or unknown.")
      .def(
          "prune",
          [](const Store& self, py::handle age) {
            if (!is_given(age)) throw_type_error(age, "age", "seconds or a timedelta");
            const jobs::Duration duration = to_duration(age, "age");
            return call_without_gil([&] { return self.prune(duration); });
          },
          py::arg("age"), "Delete the jobs that finished at least `age` ago. Returns the count.")
      .def(
          "set_limit",
          [](const Store& self, py::handle limit, py::handle rate) {
            const std::string name = to_text(limit, "limit");
            const jobs::Rate new_rate{to_integer<int>(rate.attr("count"), "count"),
                                      to_duration(rate.attr("period"), "period"),
                                      to_integer<int>(rate.attr("burst"), "burst")};
            call_without_gil([&] { self.set_limit(name, new_rate); });
          },
          py::arg("limit"), py::arg("rate"))
      .def("remove_limit", &remove_named<&Store::remove_limit>, py::arg("limit"))
      .def(
          "find",
          [](const Store& self, jobs::JobId id) -> py::object {
            const auto job = call_without_gil([&] { return self.find(id); });
            return job ? from_job(*job) : py::none();
          },
          py::arg("id"))
      .def("list", &list_jobs, py::kw_only(), optional_arg("state"), optional_arg("type"),
           optional_arg("tenant"), py::arg("after") = 0, py::arg("most") = jobs::Filter{}.max_count,
           py::arg("payloads") = true,
           "One page of jobs by id. `after` is the last page's last id.")
      .def("wait", &wait_for_job, py::arg("id"), py::kw_only(), optional_arg("timeout"),
           optional_arg("stop"), "Wait until the job is done, failed or cancelled.")
      .def("counts",
           [](const Store& self) {
             const py::dict counts;
             for (const jobs::Count& entry : call_without_gil([&] { return self.counts(); })) {
               counts[py::make_tuple(from_text(entry.type), to_string(entry.state))] = entry.jobs;
             }
             return py::object{counts};
           })
      .def("schedules",
           [](const Store& self) {
             return make_list(call_without_gil([&] { return self.schedules(); }), from_schedule);
           })
      .def("halts",
           [](const Store& self) {
             return make_list(call_without_gil([&] { return self.halts(); }), from_halt);
           })
      .def("rates", [](const Store& self) {
        const py::dict rates;
        for (const auto& [limit, rate] : call_without_gil([&] { return self.rates(); })) {
          rates[from_text(limit)] =
              get_job_type("Rate")(rate.count, from_duration(rate.period), rate.burst);
        }
        return py::object{rates};
      });
}

}  // namespace weir::python
