#pragma once

#include <string_view>

namespace weir::jobs {

/// The function that an application calls inside its own transaction. It is the SQL equivalent of
/// `validate_job`, `QueueKey::encode`, `Transaction::insert` and `Notification::encode`.
inline constexpr std::string_view kEnqueueFunction = R"sql(
CREATE FUNCTION enqueue(
  type text, payload text DEFAULT '', run_at timestamptz DEFAULT NULL, tenant text DEFAULT '',
  priority integer DEFAULT 0, unique_id text DEFAULT '', attempts integer DEFAULT 20,
  timeout interval DEFAULT '0', limit_key text DEFAULT '', bytes bytea DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
  moment bigint := extract(epoch FROM clock_timestamp()) * 1000000;
  due_at bigint := coalesce(extract(epoch FROM run_at) * 1000000, moment);
  body bytea := coalesce(bytes, convert_to(payload, 'UTF8'), '');
  its_lane text;
  job bigint;
BEGIN
  tenant := coalesce(tenant, '');
  unique_id := coalesce(unique_id, '');
  limit_key := coalesce(limit_key, '');
  IF coalesce(type, '') = '' THEN
    RAISE 'weir.enqueue: the job type is empty';
  ELSIF greatest(octet_length(type), octet_length(tenant), octet_length(unique_id),
                 octet_length(limit_key)) > 255
        OR (type || tenant || unique_id || limit_key) ~ E'[\\x01-\\x1f\\x7f]' THEN
    RAISE 'weir.enqueue: a name is over 255 bytes or holds a control character';
  ELSIF limit_key ~ '^/|/$|//|[*]' THEN
    RAISE 'weir.enqueue: the limit is not like slack or slack/acme';
  ELSIF attempts NOT BETWEEN 1 AND 1000000 THEN
    RAISE 'weir.enqueue: attempts must be between 1 and 1000000';
  ELSIF timeout NOT BETWEEN interval '0' AND interval '100 years'
        OR due_at NOT BETWEEN 0 AND moment + 3155760000000000 THEN
    RAISE 'weir.enqueue: the timeout or run_at is negative or over a century away';
  ELSIF length(body) > 4194304 THEN
    RAISE 'weir.enqueue: the payload is % bytes; the most is 4194304', length(body);
  END IF;

  LOOP
    INSERT INTO weir.jobs (created, due, attempts, timeout, priority, type, tenant, limit_key,
                           unique_id, payload)
    VALUES (moment, due_at, attempts, extract(epoch FROM timeout) * 1000000, priority, type, tenant,
            limit_key, unique_id, body)
    ON CONFLICT (unique_id, type, tenant) WHERE unique_id <> '' DO NOTHING RETURNING id INTO job;
    EXIT WHEN FOUND;
    SELECT id INTO job FROM weir.jobs WHERE unique_id <> ''
      AND (unique_id, type, tenant) = (enqueue.unique_id, enqueue.type, enqueue.tenant);
    IF FOUND THEN RETURN job; END IF;  -- Otherwise it has just been pruned.
  END LOOP;

  its_lane := concat_ws(E'\t', type, tenant, limit_key, priority);
  INSERT INTO weir.waiting VALUES (due_at, job, its_lane);
  INSERT INTO weir.tallies VALUES (type, 0, 1);
  PERFORM pg_notify('weir_news', format('w%s %s %s', due_at, job, its_lane));
  RETURN job;
END $$;
)sql";

}  // namespace weir::jobs
