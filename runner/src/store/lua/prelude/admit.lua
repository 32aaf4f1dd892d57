-- How a new job starts waiting.

-- The jobs that count toward the tenant's `max-waiting`.
local function count_kept(q)
  return call('ZCARD', q.waiting) + call('ZCARD', q.parked) + call('ZCARD', q.dead) + call('ZCARD', q.blocked)
end

local function waiting_with_key(q, key)
  local id = call('HGET', q.holders, 'key' .. key)
  return id and find_waiting(q, id)
end

-- Adds a job, given the fields of NewJob::fields. `identify(due)` gives its id and position.
-- Returns 'queued', 'replaced' or 'duplicate', and the id of the job that now waits.
local function admit(q, identify, marks, due, key, on_duplicate, lane, body)
  local rival = key ~= '' and waiting_with_key(q, key)
  if rival and on_duplicate == 'drop' then
    return 'duplicate', rival.id
  end
  local ms = tonumber(sub(due, 2))
  local id, position = identify(sub(due, 1, 1) == '+' and after(ms) or ms)
  if rival then
    withdraw(q, rival)
  end
  if key ~= '' then
    call('HSET', q.holders, 'key' .. key, id)
  end
  local job = new_job(q, id, key, lane, body)
  mark(job, marks)
  line_up(q, position, job)
  return rival and 'replaced' or 'queued', id
end

local function admit_from_source(q, due, nonce, body)
  local id = new_id(due, sequence(q, 1) + 1, NORMAL_RANK, nonce)
  put(q, q.waiting, first_position(id), new_job(q, id, '', '', body))
end


-- The ranges of a sorted set's scores that are due. Where they count milliseconds, those that can
-- only be Unix seconds are left out: taken as they are, they would run decades early.
-- model/time.rs has the same bounds.
local function due_scores(ms_per_unit)
  if ms_per_unit == 1 then
    return { { '-inf', '(1e9' }, { '1e11', now } }
  end
  return { { '-inf', now / ms_per_unit } }
end

