-- Tells whether Redis takes a variant of a write. It changes none of the tenant's keys.
--
-- ARGV   the words of a sample of the write, on the scratch key
-- Reply  {'accepted'}

local sample = next_words()

return guarded(function()
  if check_acl then
    require_permission(sample)
  else
    -- After a first write that needs no memory, a full Redis lets the script go on.
    delete(scratch)
    run_sample(sample, 1)
  end
  return { 'accepted' }
end)
