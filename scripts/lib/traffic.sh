# shellcheck shell=bash
# Traffic for `scripts/demo --stay`: orders, payments, mail and messages, a few of which fail.

# Prints FORMAT COUNT times, each with the next serial number: each COUNT FORMAT
each() {
  local n
  for ((n = 0; n < $1; n++)); do
    # shellcheck disable=SC2059
    printf "$2\n" $((++serial))
  done
}

# Sends one second of traffic. The order rate rises and falls in a two-minute cycle.
send_traffic() {
  local phase=$((SECONDS % 120)) first=$((serial + 1)) order
  local orders=$((4 + (phase < 60 ? phase : 120 - phase) / 4 + RANDOM % 5))
  local items='[{"product_id": 99, "quantity": 1, "price": "9.90"}]'

  each $orders "{\"order_id\": \"C%d\", \"user_id\": 9, \"items\": $items}" >orders.txt
  duly enqueue place-order @orders.txt --lines
  # Pay for most orders; the rest are cancelled. A payment that overtakes its order is retried.
  for ((order = first; order <= serial; order++)); do
    ((RANDOM % 4 == 0)) || echo "RPUSH order:paid:list '{\"order_id\": \"C$order\"}'"
  done | redis
  each $((RANDOM % 6)) 'LPUSH order:temp:list '\''{"order_id": "HD%d", "name": "Teapot", "price": "24.50"}'\' >promotion.txt
  redis <promotion.txt
  each 2 "ZADD order:delay $(($(date +%s) + 90)) Z%d" >deadlines.txt
  redis <deadlines.txt
  redis DEL user:9:messages user:43:messages
  for _ in $(seq $((orders * 3))); do echo 2; done | duly enqueue send-message - --lines --in 5s
  duly sql "$(mail 'Thank you')"
  : >mail.log

  ((RANDOM % 20)) || enqueue_bad_jobs
}

enqueue_bad_jobs() {
  duly enqueue send-email "{\"to\": \"buyer $RANDOM\", \"subject\": \"Sorry\", \"body\": \"\"}" --key "mail:$RANDOM"
  duly enqueue place-order "{\"order_id\": \"X$RANDOM\", \"user_id\": 9, \"items\": []}"
}

stay_open() {
  serial=100
  duly sql "INSERT INTO stock VALUES (99, 1000000000)"
  duly config set place-order pay-within 20s
  duly config set record-order pay-within 1m
  duly deploy send-message --canary 10
  # Clear the charts, or the demo's burst of 3,000 jobs would dominate their scale for five minutes.
  sleep 3
  redis --scan --pattern 'duly:*:chart:*' | sed 's/^/DEL /' | redis
  enqueue_bad_jobs
  while sleep 1; do send_traffic; done
}
