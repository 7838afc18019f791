# Installing and running a scratch PostgreSQL 15, for the tests and the benchmarks. It is sourced by bash.

postgres_bin=
cluster=

apt_install() {
    command -v apt-get >/dev/null || return 1
    local root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || root=(sudo --non-interactive "${root[@]}")
    "${root[@]}" apt-get update -qq && "${root[@]}" apt-get install -qq --no-install-recommends "$@"
}

find_postgres() {
    local folder
    for folder in /usr/lib/postgresql/15/bin "$(dirname "$(command -v initdb || true)")"; do
        if [[ $("$folder/initdb" --version 2>/dev/null) == *"(PostgreSQL) 15."* ]]; then
            postgres_bin=$folder
            return
        fi
    done
    return 1
}

install_postgres() {
    find_postgres || { apt_install postgresql-15 && find_postgres; }
}

# PostgreSQL refuses to run as root, and its user may be unable to enter the checkout.
as_cluster_owner() {
    local program=$postgres_bin/$1
    shift
    if ((EUID == 0)); then
        (cd "$cluster" && runuser -u nobody -- "$program" "$@")
    else
        "$program" "$@"
    fi
}

start_postgres() {
    local password port options
    cluster=$(mktemp -d -t lakewire-oracle.XXXXXX) || return 1
    # Every user of the machine can reach a loopback port.
    password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
    echo "$password" >"$cluster/password"
    ((EUID != 0)) || chown -R nobody "$cluster" || return 1
    as_cluster_owner initdb --pgdata "$cluster/data" --locale=C.UTF-8 -E UTF8 --username postgres \
        --auth scram-sha-256 --pwfile "$cluster/password" --no-sync >/dev/null || return 1
    options="-c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c timezone=UTC -c fsync=off"
    # PostgreSQL cannot pick a free port. These are below the range that the kernel hands out.
    for _ in {1..10}; do
        port=$((20000 + RANDOM % 10000))
        if as_cluster_owner pg_ctl start --silent --pgdata "$cluster/data" --log "$cluster/log" \
            --options "$options -p $port"; then
            export LAKEWIRE_ORACLE_URL=postgresql://postgres:$password@127.0.0.1:$port/postgres
            return
        fi
    done
    tail "$cluster/log" >&2
    return 1
}

stop_postgres() {
    if [[ -n $cluster ]]; then
        if [[ -f $cluster/data/postmaster.pid ]]; then
            as_cluster_owner pg_ctl stop --silent --pgdata "$cluster/data" --mode immediate || true
        fi
        rm -rf "$cluster"
    fi
}
