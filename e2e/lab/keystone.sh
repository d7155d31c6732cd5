# shellcheck shell=bash
# A real Keystone beside an Ironic, in whose folder these functions work. Its user `lab` is an admin, with the password
# `lab:password`. Port 5000 gives tokens that last an hour, and port 5001 tokens that last 40 s.

# write_keystone_settings PORT TOKEN_SECONDS
write_keystone_settings() {
  mkdir "keystone-$1"
  cat >"keystone-$1/keystone.conf" <<INI
[database]
connection=sqlite:///$PWD/keystone.db
[token]
expiration=$2
[cache]
# Each port is a process of its own, and must see at once what the other has revoked.
enabled=false
[identity]
password_hash_rounds=4
[fernet_tokens]
key_repository=$PWD/token-keys
[fernet_receipts]
key_repository=$PWD/token-keys
[credential]
key_repository=$PWD/credential-keys
INI
}

# manage_keystone HOST COMMAND...
manage_keystone() {
  nsenter "--net=/run/netns/$(namespace_of "$1")" keystone-manage --config-file keystone-5000/keystone.conf "${@:2}" \
    >>"$LAB/logs/$1-keystone-manage.log" 2>&1
}

# serve_keystone HOST PORT: each call is a line of keystone-PORT/calls.
serve_keystone() {
  # Keystone takes the command line for its own, so gunicorn's settings are in its file and its variable.
  echo 'wsgi_app = "keystone.wsgi.api:application"' >gunicorn.conf.py
  start_on_host "$1" "$1-keystone-$2" env "OS_KEYSTONE_CONFIG_DIR=$PWD/keystone-$2" "GUNICORN_CMD_ARGS=--no-control-socket \
    --bind $(address_of "$1"):$2 --certfile ironic.crt --keyfile ironic.key --timeout 0 \
    --access-logfile keystone-$2/calls --access-logformat '%(m)s %(U)s %(s)s %(a)s'" gunicorn
}

keystone_answers() { curl --noproxy '*' --silent --fail --max-time 20 --cacert ca.crt "$1/v3"; }

# start_keystone HOST: also tells the Ironic there to check tokens with it.
start_keystone() {
  local host=$1 url port owner=(--keystone-user "$UID" --keystone-group "$(id -g)")
  url=https://$(address_of "$host")
  need_tools keystone
  write_keystone_settings 5000 3600
  write_keystone_settings 5001 40
  mkdir -m 700 token-keys credential-keys
  manage_keystone "$host" db_sync
  manage_keystone "$host" fernet_setup "${owner[@]}"
  manage_keystone "$host" credential_setup "${owner[@]}"
  manage_keystone "$host" bootstrap --bootstrap-username lab --bootstrap-password lab:password \
    --bootstrap-internal-url "$url:5000/v3"
  for port in 5000 5001; do serve_keystone "$host" $port; done
  for port in 5000 5001; do
    wait_until 300 Keystone succeeds_or_crashed "$host-" keystone_answers "$url:$port" && check_daemons "$host-" || return
  done
  cat >>ironic.conf <<INI
[keystone_authtoken]
www_authenticate_uri=$url:5000
auth_url=$url:5000/v3
cafile=$PWD/ca.crt
auth_type=password
username=lab
password=lab:password
user_domain_id=default
system_scope=all
# A revoked token would otherwise work for five more minutes.
token_cache_time=-1
INI
}
