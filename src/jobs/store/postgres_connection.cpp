#include "store/postgres_connection.hpp"

#include <endian.h>

#include <array>
#include <cstdlib>
#include <format>
#include <sstream>

#include "base/file_descriptor.hpp"
#include "validation.hpp"

namespace weir::jobs {
namespace {

constexpr int kBinaryFormat = 1;

void append_uint32(std::string& bytes, std::size_t word) {
  const std::uint32_t big_endian = htobe32(static_cast<std::uint32_t>(word));
  bytes.append(reinterpret_cast<const char*>(&big_endian), sizeof big_endian);
}

ErrorCode classify_error(const char* sqlstate, std::string_view message) {
  if (sqlstate == nullptr) {  // libpq has none for a connection error, so match the message.
    for (const char* text : {"authentication failed", "no password supplied", "pg_hba.conf"}) {
      if (message.contains(text)) return ErrorCode::permission_denied;
    }
    return message.contains("does not exist") ? ErrorCode::not_found : ErrorCode::unavailable;
  }
  const auto has_prefix = [code = std::string_view{sqlstate}](auto... prefixes) {
    return (code.starts_with(prefixes) || ...);
  };
  if (has_prefix("08", "25P03", "57")) return ErrorCode::unavailable;
  if (has_prefix("40", "55P03")) return ErrorCode::busy;
  if (has_prefix("53100", "53200")) return ErrorCode::no_space;
  if (has_prefix("53")) return ErrorCode::limit_exceeded;
  if (has_prefix("25006", "42501")) return ErrorCode::permission_denied;
  if (has_prefix("42P01")) return ErrorCode::not_found;
  return has_prefix("XX001", "XX002") ? ErrorCode::corrupted : ErrorCode::other;
}

class PgRow final : public Row {
 public:
  PgRow(const PGresult* result, int row) : result_(result), row_(row) {}

  std::int64_t read_int64() override {
    const std::string_view bytes = read_view();  // Big-endian, and as wide as its type.
    std::uint64_t number = !bytes.empty() && (bytes.front() & 0x80) != 0 ? ~std::uint64_t{0} : 0;
    for (const char byte : bytes) number = number << 8 | static_cast<unsigned char>(byte);
    return static_cast<std::int64_t>(number);
  }
  std::string_view read_view() override {
    const auto size = static_cast<std::size_t>(PQgetlength(result_, row_, column_));
    return {PQgetvalue(result_, row_, column_++), size};
  }

 private:
  const PGresult* result_;
  int row_;
  int column_ = 0;
};

}  // namespace

PgArray::PgArray(PgType type, std::size_t size) {
  // Dimensions, whether any is NULL, the element type, the length and the lower bound.
  for (const auto word : {1UZ, 0UZ, static_cast<std::size_t>(type), size, 1UZ})
    append_uint32(bytes_, word);
}

void PgArray::append(std::int64_t number) {
  const std::uint64_t big_endian = htobe64(static_cast<std::uint64_t>(number));
  append({reinterpret_cast<const char*>(&big_endian), sizeof big_endian});
}

void PgArray::append(std::string_view bytes) {
  append_uint32(bytes_, bytes.size());
  bytes_ += bytes;
}

/// Statement parameters in libpq's binary format.
struct PgConnection::Parameters {
  static constexpr std::size_t kMaxCount = 16;

  Parameters(Values values) : count(static_cast<int>(values.size())) {
    formats.fill(kBinaryFormat);
    std::size_t index = 0;
    for (const Value& value : values) {
      std::string_view bytes;
      if (const auto* number = std::get_if<std::int64_t>(&value)) {
        numbers.at(index) = htobe64(static_cast<std::uint64_t>(*number));
        bytes = {reinterpret_cast<const char*>(&numbers[index]), sizeof numbers[index]};
        types[index] = static_cast<Oid>(PgType::bigint);
      } else if (const auto* text = std::get_if<std::string_view>(&value)) {
        bytes = *text;
        types.at(index) = static_cast<Oid>(PgType::text);
      } else {
        bytes = std::get<Blob>(value).bytes;
      }
      data.at(index) = bytes.empty() ? "" : bytes.data();
      sizes[index++] = static_cast<int>(bytes.size());
    }
  }

  int count;
  std::array<std::uint64_t, kMaxCount> numbers{};
  std::array<Oid, kMaxCount> types{};
  std::array<const char*, kMaxCount> data{};
  std::array<int, kMaxCount> sizes{};
  std::array<int, kMaxCount> formats{};
};

std::string PgConnection::get_display_name(const std::string& url) {
  // Validate first, because libpq's errors could leak the password: they quote a malformed URL, and
  // name the host and database, which it parses from what follows a stray @ or / in a password.
  const std::size_t start = url.find("://") + 3;
  const std::size_t at_sign = url.find('@', start);
  const bool has_stray_delimiter =
      at_sign != std::string::npos &&
      (at_sign != url.rfind('@') || at_sign > url.find_first_of("/?", start));
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> options{
      has_stray_delimiter ? nullptr : PQconninfoParse(url.c_str(), nullptr), PQconninfoFree};
  if (!options) {
    throw_invalid_argument(
        "the job store's URL must have the form "
        "postgres://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE; percent-encode any @, /, ?, & "
        "or % within a part");
  }
  std::map<std::string_view, std::string> parts;
  for (const PQconninfoOption* option = options.get(); option->keyword != nullptr; ++option) {
    if (option->val != nullptr) parts[option->keyword] = option->val;
  }
  return std::format("postgres://{}{}{}/{}", parts.contains("user") ? parts["user"] + '@' : "",
                     parts["host"], parts.contains("port") ? ':' + parts["port"] : "",
                     parts["dbname"]);
}

PgConnection::PgConnection(const std::string& url) : name_(get_display_name(url)) {
  // The URL overrides the options before "dbname". Both ends detect a dead peer in about 11 s.
  constexpr std::array kKeys{
      "connect_timeout",  "keepalives_idle",  "keepalives_interval",
      "keepalives_count", "tcp_user_timeout", "fallback_application_name",
      "dbname",           "client_encoding",  static_cast<const char*>(nullptr)};
  const std::array<const char*, kKeys.size()> values{"10",   "5",         "2",    "3",    "11000",
                                                     "weir", url.c_str(), "UTF8", nullptr};
  handle_.reset(PQconnectdbParams(kKeys.data(), values.data(), 1));
  if (PQstatus(handle()) != CONNECTION_OK) throw_last_error();
  PQsetNoticeProcessor(handle(), [](void*, const char*) {}, nullptr);
  // Tables grow from empty to millions of rows between two ANALYZEs, so every plan but an index
  // scan is disabled. The idle timeout releases the row locks of a stalled host.
  execute_script(
      "SET search_path = weir; SET default_transaction_isolation = 'read committed';"
      "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;"
      "SET enable_mergejoin = off; SET enable_material = off; SET enable_memoize = off;"
      "SET jit = off; SET plan_cache_mode = force_generic_plan;"
      "SET idle_in_transaction_session_timeout = '30s'; SET idle_session_timeout = 0;"
      "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;"
      "SET tcp_user_timeout = 11000;"
      "SELECT set_config('synchronous_commit', 'on', false)"
      " WHERE current_setting('synchronous_commit') = 'off'");
}

std::int64_t PgConnection::execute(std::string_view sql, Values values, const RowCallback& on_row) {
  const Parameters parameters{values};
  const ResultPtr result = check_result(ResultPtr{
      PQexecPrepared(handle(), prepare(sql, parameters), parameters.count, parameters.data.data(),
                     parameters.sizes.data(), parameters.formats.data(), kBinaryFormat)});
  for (int index = 0; on_row && index < PQntuples(result.get()); ++index) {
    PgRow row{result.get(), index};
    on_row(row);
  }
  return std::strtoll(PQcmdTuples(result.get()), nullptr, 10);
}

void PgConnection::execute_script(const std::string& sql) {
  check_result(ResultPtr{PQexec(handle(), sql.c_str())});
}

void PgConnection::commit_and_execute(std::string_view sql, Values values) {
  const Parameters parameters{values};
  const char* statement = prepare(sql, parameters);
  const bool is_sent =
      PQenterPipelineMode(handle()) == 1 &&
      PQsendQueryParams(handle(), "COMMIT", 0, nullptr, nullptr, nullptr, nullptr, 0) == 1 &&
      PQsendQueryPrepared(handle(), statement, parameters.count, parameters.data.data(),
                          parameters.sizes.data(), parameters.formats.data(), kBinaryFormat) == 1 &&
      PQpipelineSync(handle()) == 1;
  if (!is_sent) throw_last_error();
  ResultPtr commit_result{PQgetResult(handle())};
  while (PQstatus(handle()) == CONNECTION_OK) {
    const ResultPtr next{PQgetResult(handle())};
    if (next && PQresultStatus(next.get()) == PGRES_PIPELINE_SYNC) {
      PQexitPipelineMode(handle());
      break;
    }
  }
  check_result(std::move(commit_result));
}

std::vector<std::string> PgConnection::read_notifications() {
  if (PQconsumeInput(handle()) != 1) throw_last_error();
  std::vector<std::string> payloads;
  while (PGnotify* notification = PQnotifies(handle())) {
    payloads.emplace_back(notification->extra);
    PQfreemem(notification);
  }
  return payloads;
}

bool PgConnection::is_broken() {
  // A server that has shut down leaves an error message to consume before the end of file.
  pollfd socket = base::make_read_poll(PQsocket(handle()));
  while (PQstatus(handle()) == CONNECTION_OK && ::poll(&socket, 1, 0) > 0) {
    if (PQconsumeInput(handle()) != 1) return true;
  }
  return PQstatus(handle()) != CONNECTION_OK || PQpipelineStatus(handle()) != PQ_PIPELINE_OFF;
}

const char* PgConnection::prepare(std::string_view sql, const Parameters& parameters) {
  auto found = statements_.find(sql);
  if (found == statements_.end()) {
    const std::string text{sql};
    const std::string name = std::format("weir{}", statements_.size());
    check_result(ResultPtr{PQprepare(handle(), name.c_str(), text.c_str(), parameters.count,
                                     parameters.types.data())});
    found = statements_.emplace(text, name).first;
  }
  return found->second.c_str();
}

PgConnection::ResultPtr PgConnection::check_result(ResultPtr result) const {
  const ExecStatusType status = PQresultStatus(result.get());
  if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK) throw_last_error(result.get());
  return result;
}

void PgConnection::throw_last_error(const PGresult* result) const {
  const char* primary = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
  std::istringstream words{primary != nullptr ? primary : PQerrorMessage(handle())};
  std::string message = std::format("job store {}:", name_);
  for (std::string word; words >> word;) message += ' ' + word;
  throw Error{classify_error(PQresultErrorField(result, PG_DIAG_SQLSTATE), message), message};
}

}  // namespace weir::jobs
