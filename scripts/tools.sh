# shellcheck shell=bash
# Source this file, then call the need_* functions. Each makes one tool ready to use, and installs
# it under DOCWEIR_TOOLS if this machine lacks it. Keep to bash 3.2, which is what macOS ships.

DOCWEIR_ROOT=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
DOCWEIR_TOOLS=${DOCWEIR_TOOLS:-$HOME/.cache/docweir/tools}
[[ $DOCWEIR_TOOLS == /* ]] || DOCWEIR_TOOLS=$PWD/$DOCWEIR_TOOLS
export DOCWEIR_TOOLS

# Tests use static S3 credentials, so no client should look for a cloud instance's.
export AWS_EC2_METADATA_DISABLED=true

# need_mongod [VERSION]: a named version always comes from conda-forge, whatever is on PATH.
need_mongod() {
    local version=${1:-${MONGODB_VERSION:-}}
    if [[ -z $version ]] && _have mongod; then return; fi
    version=${version:-8.0}
    _conda_programs "mongodb-$version" "mongodb=$version" mongod mongos
}

need_mongodump() {
    { _have mongodump && _have mongoimport; } ||
        _conda_programs database-tools mongo-tools mongodump mongorestore mongoimport
}

# Runs a command in a network namespace that has only loopback.
isolated() {
    unshare --map-root-user --net sh -ec 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up; exec "$@"' sh "$@"
}

need_isolation() {
    isolated true ||
        _fail "this needs a network namespace: Linux with unshare (util-linux) and ip (iproute2)," \
            "and the right to create user namespaces"
}

need_seaweedfs() {
    _have weed || _conda_programs seaweedfs-4.18 seaweedfs=4.18 weed
}

need_java() {
    if ! _have_jdk; then
        _conda_programs openjdk-17 openjdk=17 java javac || return
        export JAVA_HOME=$DOCWEIR_TOOLS/openjdk-17/env/lib/jvm
    fi
    _have mvn || _conda_programs maven maven mvn
}

# Sets READERS_VENV, which also holds ruff and mypy.
need_python_readers() {
    local pins=$DOCWEIR_ROOT/readers/python/requirements.txt
    READERS_VENV=$(_folder_for python-readers "$pins")
    _once "$READERS_VENV" _install_venv -r "$pins"
}

# Sets JAVA_READER_CLASSPATH.
need_java_reader() {
    local sources=$DOCWEIR_ROOT/readers/java jars classes
    jars=$(_folder_for java-jars "$sources/pom.xml")
    classes=$(_folder_for java-classes "$sources/pom.xml" "$sources"/*.java)
    # shellcheck disable=SC2034
    JAVA_READER_CLASSPATH="$classes:$jars/*"
    need_java &&
        _once "$jars" _install_jars "$sources/pom.xml" &&
        _once "$classes" _compile_java 17 "$jars" "$sources"/*.java
}

# Sets SPARK_VENV and SPARK_JARS.
need_spark() {
    local sources=$DOCWEIR_ROOT/readers/spark
    SPARK_VENV=$(_folder_for spark "$sources/requirements.txt")
    SPARK_JARS=$(_folder_for spark-jars "$sources/pom.xml")
    need_java &&
        _once "$SPARK_VENV" _install_venv -r "$sources/requirements.txt" &&
        _once "$SPARK_JARS" _install_jars "$sources/pom.xml"
}

# Sets JAVA_ACTION_CLASSPATH.
need_java_action() {
    local sources=$DOCWEIR_ROOT/readers/flink jars classes
    jars=$(_folder_for flink-jars "$sources/pom.xml")
    classes=$(_folder_for flink-classes "$sources/pom.xml" "$sources"/*.java)
    _need_hive_client &&
        _once "$jars" _install_jars "$sources/pom.xml" &&
        _once "$classes" _compile_java 17 "$jars" "$sources"/*.java || return
    # Hadoop's jar holds an older json-smart, and Hive's holds older copies of much else.
    # shellcheck disable=SC2034
    JAVA_ACTION_CLASSPATH="$classes:$jars/json-smart-2.5.0.jar:$jars/*:$HIVE_CLIENT_JARS/*"
}

# Sets HIVE_JAVA and HIVE_CLASSPATH, which run Hive itself, and HIVE_READER_CLASSPATH.
need_hive() {
    local sources=$DOCWEIR_ROOT/readers/hive-server jdk=$DOCWEIR_TOOLS/openjdk-8 jars classes
    jars=$(_folder_for hive-jars "$sources/pom.xml")
    classes=$(_folder_for hive-classes "$sources/pom.xml" "$sources"/*.java)
    # Hive 3 runs only on Java 8, which stays off PATH.
    need_java_reader && _need_hive_client &&
        _once "$jdk" _install_programs openjdk=8 java &&
        _once "$jars" _install_jars "$sources/pom.xml" &&
        _once "$classes" _compile_java 8 "$jars" "$sources"/*.java || return
    # hive-exec holds the versions of its libraries that Hive needs, so it goes before the others.
    # shellcheck disable=SC2034
    HIVE_JAVA=$jdk/bin/java \
        HIVE_CLASSPATH="$sources:$classes:$jars/hive-exec-3.1.3.jar:$jars/*" \
        HIVE_READER_CLASSPATH="$JAVA_READER_CLASSPATH:$HIVE_CLIENT_JARS/*"
}

# Sets NODE_CLIENTS, whose node_modules holds mongoose and mongoose-sequence.
need_node() {
    local sources=$DOCWEIR_ROOT/readers/js
    NODE_CLIENTS=$(_folder_for node-clients "$sources/package-lock.json")
    _need_node_itself && _once "$NODE_CLIENTS" _install_node_modules "$sources"
}

# Sets CHROMIUM, and NODE_BROWSER, whose node_modules holds playwright-core.
need_browser() {
    local sources=$DOCWEIR_ROOT/readers/js/browser
    CHROMIUM=${CHROMIUM:-$(command -v chromium || command -v chromium-browser || true)}
    [[ -x $CHROMIUM ]] ||
        _fail "the status page's test needs chromium on PATH (on Debian: apt-get install chromium)," \
            "or its full path in CHROMIUM" || return
    NODE_BROWSER=$(_folder_for node-browser "$sources/package-lock.json")
    _need_node_itself && _once "$NODE_BROWSER" _install_node_modules "$sources"
}

# Sets PEERS_NODE, PEERS_VENV, PEERS_POSTGRES and PEERS_NATS: the folders that peers/run uses.
need_peers() {
    local sources=$DOCWEIR_ROOT/peers
    PEERS_NODE=$(_folder_for peers-node "$sources/package-lock.json")
    PEERS_VENV=$(_folder_for peers-python "$sources/requirements.txt")
    PEERS_POSTGRES=$DOCWEIR_TOOLS/postgresql-17
    PEERS_NATS=$DOCWEIR_TOOLS/nats-server-2.15.3
    _need_node_itself &&
        _once "$PEERS_NODE" _install_node_modules "$sources" &&
        _once "$PEERS_VENV" _install_venv -r "$sources/requirements.txt" &&
        _once "$PEERS_POSTGRES" _install_programs postgresql=17 initdb postgres &&
        _once "$PEERS_NATS" _install_nats_server 2.15.3
}

# Always from conda-forge: a kubectl on PATH may be too far from the server's version.
need_kubernetes() {
    _conda_programs kubernetes-server-1.34 kubernetes-server=1.34 kube-apiserver &&
        _conda_programs kubernetes-client-1.34 kubernetes-client=1.34 kubectl &&
        _conda_programs etcd-3.4 etcd=3.4 etcd
}

# Java's clients would follow these to a real cluster.
ignore_hadoop_settings() {
    unset HADOOP_HOME HADOOP_CONF_DIR HIVE_HOME HIVE_CONF_DIR METASTORE_HOME METASTORE_CONF_DIR
}

# require_loopback_only SERVER
require_loopback_only() {
    local interfaces
    [[ -r /proc/net/dev ]] || _fail "$1 needs a Linux network namespace" || return
    # Unlike /sys/class/net, this file follows the namespace of the process that reads it.
    interfaces=$(awk -F: 'NR > 2 { gsub(/ /, "", $1); printf " %s", $1 }' /proc/net/dev)
    [[ $interfaces == " lo" ]] ||
        _fail "$1 starts only where lo is the only network interface, and here are:$interfaces;" \
            "run it under 'unshare -rn', after 'ip link set lo up'"
}

_need_hive_client() {
    local pom=$DOCWEIR_ROOT/readers/hive-client/pom.xml
    HIVE_CLIENT_JARS=$(_folder_for hive-client-jars "$pom")
    need_java && _once "$HIVE_CLIENT_JARS" _install_jars "$pom"
}

_need_node_itself() {
    local suitable='^v[2-9][0-9][.]'
    if _have node && _have npm && [[ $(node --version) =~ $suitable ]]; then return; fi
    _conda_programs nodejs-22 nodejs=22 node npm
}

_have() {
    command -v "$1" >/dev/null
}

_fail() {
    echo "error: $*" >&2
    return 1
}

# Spark 3.5 and Hadoop call security APIs that later JDKs have disabled.
_have_jdk() {
    local suitable='version "(1[7-9]|2[01])[."]'
    _have javac && [[ $(java -version 2>&1) =~ $suitable ]]
}

# _folder_for NAME FILE...: the name follows the files' contents, so that an edit installs afresh
# and checkouts that differ do not overwrite each other.
_folder_for() {
    local sum
    sum=$(cat "${@:2}" | cksum)
    echo "$DOCWEIR_TOOLS/$1-${sum%% *}"
}

# _once FOLDER INSTALLER [ARGUMENT...]: runs `INSTALLER FOLDER ARGUMENT...` unless that has
# succeeded before. Environments cannot be moved into place, so a marker says which are whole.
_once() {
    local folder=$1 name=${1##*/}
    if [[ -e $folder/.complete ]]; then return; fi
    if [[ -n ${DOCWEIR_TOOLS_FIND_ONLY:-} ]]; then
        _fail "$name is not installed in $DOCWEIR_TOOLS; run scripts/test (scripts/test-long for the long suite)"
        return
    fi
    mkdir -p "$DOCWEIR_TOOLS" && _lock "$folder.lock" || return
    if [[ ! -e $folder/.complete ]]; then
        echo "Installing $name in $DOCWEIR_TOOLS" >&2
        rm -rf "$folder" && mkdir "$folder" && "$2" "$folder" "${@:3}" >&2 && touch "$folder/.complete"
    fi
    rm -f "$folder.lock"
    [[ -e $folder/.complete ]] || _fail "could not install $name; the reason is above"
}

# A lock is a link to its owner's process id, so one that an interrupted install left is taken over.
_lock() {
    local owner
    [[ -w $DOCWEIR_TOOLS ]] || _fail "cannot write to $DOCWEIR_TOOLS; set DOCWEIR_TOOLS" || return
    until ln -s $$ "$1" 2>/dev/null; do
        if owner=$(readlink "$1") && { [[ $owner == "$$" ]] || ! kill -0 "$owner" 2>/dev/null; }; then
            rm -f "$1"
        else
            sleep 1
        fi
    done
}

# _conda_programs NAME SPEC PROGRAM...: only these programs go on PATH, because the environment's
# own bin/ would shadow the user's python, openssl and curl.
_conda_programs() {
    _once "$DOCWEIR_TOOLS/$1" _install_programs "${@:2}" && export PATH=$DOCWEIR_TOOLS/$1/bin:$PATH
}

_install_programs() {
    local folder=$1 spec=$2 program
    _create_conda_env "$folder/env" "$spec" ||
        _fail "could not get $spec from conda-forge for $(uname -sm)" || return
    mkdir "$folder/bin"
    for program in "${@:3}"; do
        [[ -x $folder/env/bin/$program ]] || _fail "conda-forge's $spec has no $program" || return
        ln -s "../env/bin/$program" "$folder/bin/" || return
    done
}

_create_conda_env() {
    local client rattler=$DOCWEIR_TOOLS/py-rattler-0.30.0
    for client in micromamba mamba conda; do
        if _have $client; then
            $client create --yes --quiet --override-channels --channel conda-forge --prefix "$1" "$2"
            return
        fi
    done
    _have python3 || _fail "fetching $2 needs python3, micromamba, mamba or conda" || return
    _once "$rattler" _install_venv_with python3 py-rattler==0.30.0 &&
        "$rattler/bin/python" "$DOCWEIR_ROOT/scripts/conda_create.py" "$1" "$2"
}

# pypaimon needs a pyarrow that has no wheels beyond Python 3.13, and DuckDB needs 3.10.
_install_venv() {
    local python suitable='import sys, ensurepip; sys.exit(not (3, 10) <= sys.version_info < (3, 14))'
    for python in python3 python3.13 python3.12 python3.11 python3.10; do
        if $python -c "$suitable" 2>/dev/null; then
            _install_venv_with "$1" $python "${@:2}"
            return
        fi
    done
    _once "$DOCWEIR_TOOLS/python-3.11" _install_programs python=3.11 python3 &&
        _install_venv_with "$1" "$DOCWEIR_TOOLS/python-3.11/env/bin/python3" "${@:2}"
}

_install_venv_with() {
    "$2" -m venv "$1" && "$1/bin/python" -m pip install --quiet --disable-pip-version-check "${@:3}"
}

_install_node_modules() {
    cp "$2/package.json" "$2/package-lock.json" "$1" &&
        (cd "$1" && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error)
}

# Built from source, because Debian 12's version cannot sync every write.
_install_nats_server() {
    _have go || _conda_programs go go-nocgo go || return
    CGO_ENABLED=0 GOBIN=$1 go install "github.com/nats-io/nats-server/v2@v$2"
}

_install_jars() {
    mvn --quiet --batch-mode --file "$2" dependency:copy-dependencies \
        -DoutputDirectory="$1" -DmarkersDirectory="$1"
}

# _compile_java FOLDER RELEASE JARS SOURCE...
_compile_java() {
    javac --release "$2" -encoding UTF-8 -proc:none -cp "$3/*" -d "$1" "${@:4}"
}
