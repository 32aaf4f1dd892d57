-- Jobs' keys, by which producers drop, replace and cancel them. A key's field in `holders` names
-- the one job that the key stands for.

local function waiting_with_key(q, key)
  local id = call('HGET', q.holders, 'key' .. key)
  return id and find_waiting(q, id)
end

-- Indexes a waiting job whose key another job holds, so that a search by key still finds it.
local function index_keyless(q, job)
  call('ZADD', q.keyless, 0, with_length(job.key) .. job.id)
end

-- Gives a job that waits again its key back, unless a successor has taken it. A job that has
-- committed does not get it, since it can no longer be replaced or cancelled.
local function retake_key(q, job)
  if job.key == '' then
    return
  elseif not has(job, COMMITTED) then
    call('HSETNX', q.holders, 'key' .. job.key, job.id)
  end
  if q.layout > 1 and call('HGET', q.holders, 'key' .. job.key) ~= job.id then
    index_keyless(q, job)
  end
end

local function free_key(q, job)
  if job.key ~= '' then
    call('ZREM', q.keyless, with_length(job.key) .. job.id)
    if call('HGET', q.holders, 'key' .. job.key) == job.id then
      call('HDEL', q.holders, 'key' .. job.key)
    end
  end
end

