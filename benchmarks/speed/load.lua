-- A wrk script that posts requests for random users. Arguments: the body kind, the user count and the API key.
local body_templates = {
  verify = '{"user_id":"user-%d","score":0.6}',
  measured = '{"user_id":"user-%d","score":0.6,"measures":{"a":0.113,"b":-0.248,"c":0.071}}',
  fused = '{"user_id":"user-%d","scores":{"face":0.6,"voice":0.6}}',
  register = '{"scores":[{"user_id":"user-%d","label":"impostor","score":0.3}]}',
}
local kind, user_count
local batches = {}

local function format_body(template_name)
  return body_templates[template_name]:format(math.random(user_count) - 1)
end

function init(arguments)
  kind = arguments[1]
  user_count = tonumber(arguments[2])
  math.randomseed(os.time())
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["Authorization"] = "Bearer " .. arguments[3]
  if kind == "batch" then
    for batch_index = 1, 200 do
      local attempts = {}
      for attempt_index = 1, 1000 do attempts[attempt_index] = format_body("verify") end
      batches[batch_index] = '{"attempts":[' .. table.concat(attempts, ",") .. "]}"
    end
  end
end

function request()
  if kind == "batch" then
    return wrk.format(nil, nil, nil, batches[math.random(#batches)])
  end
  return wrk.format(nil, nil, nil, format_body(kind))
end

-- Prints requests per second, the median and p99 latencies in milliseconds, and the failure count.
function done(summary, latency)
  local errors = summary.errors
  local failure_count = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failure_count)
end
