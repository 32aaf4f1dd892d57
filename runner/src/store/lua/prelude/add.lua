-- How a new job starts waiting.

-- The jobs that count toward the tenant's `max-waiting`.
local function count_kept(q)
  return call('ZCARD', q.waiting) + call('ZCARD', q.parked) + call('ZCARD', q.dead) + call('ZCARD', q.blocked)
end

-- Adds a job, given the fields of NewJob::fields. `identify(due)` gives its id and position.
-- Returns 'queued', 'replaced' or 'duplicate', and the id of the job that now waits.
local function add_job(q, identify, flags, due, key, on_duplicate, lane, body)
  local existing = key ~= '' and waiting_with_key(q, key)
  if existing and on_duplicate == 'drop' then
    return 'duplicate', existing.id
  end
  local ms = tonumber(sub(due, 2))
  local id, position = identify(sub(due, 1, 1) == '+' and after(ms) or ms)
  if existing then
    finish(q, existing, CANCEL)
  end
  if key ~= '' then
    call('HSET', q.holders, 'key' .. key, id)
  end
  local job = new_job(q, id, key, lane, body)
  set_flag(job, flags)
  schedule(q, position, job)
  return existing and 'replaced' or 'queued', id
end

local function add_from_source(q, due, nonce, body)
  local id = new_id(due, sequence(q, 1) + 1, NORMAL_RANK, nonce)
  put(q, q.waiting, first_position(id), new_job(q, id, '', '', body))
end

