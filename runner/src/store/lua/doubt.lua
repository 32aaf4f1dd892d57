-- Running -> running (in doubt), for a job whose owner cannot settle it at once. It is for `status`:
-- nothing in the protocol depends on it.
--
-- KEYS   the queue
-- ARGV   the job's id and fence
-- Reply  nothing

local q = queue(1)
local id, fence = unpack(ARGV)

local entry = call('HGET', q.running, id)
if is_owned(q, id, entry, fence) then
  local job = decode(entry, STAMP)
  set_flag(job, IN_DOUBT)
  update_running(q, entry, job)
end
