# shellcheck shell=bash
# Follows a page of the manual as its reader would. A page is held to these rules:
#
# - Each line of an `sh` block is run as written, in order and in one shell. A question is answered with y.
# - A command must exit 0, or N if its comment says "exits N".
# - A `text` block shows the output of the `sh` block before it. Each of its lines must be a line of that output, in
#   the same order. "..." stands for lines that are left out, or for the rest of a line. `steady` lists what may vary.
# - A block that can't run here has `<!-- not run: REASON -->` on the line above it. Only `yaml` needs no such line.
source tests/e2e/steps.sh

open_page() { # open_page FILE
  page=$1 next=0 places=() scripts=() shown=()
  local line number=0 previous='' kind='' last_kind='' content place
  while IFS= read -r line; do
    number=$((number + 1))
    if [ -z "$kind" ] && [[ $line =~ ^\ *(\`\`\`|~~~)(.*) ]]; then
      kind=${BASH_REMATCH[2]:-plain} content='' place=$page:$number
      [[ $previous != '<!-- not run: '?*' -->' ]] || kind=exempt
    elif [ -n "$kind" ] && [ "$line" = '```' ]; then
      case $last_kind,$kind in
        *,sh) places+=("$place") scripts+=("$content") shown+=('') ;;
        sh,text) shown[-1]=$content ;;
        *,exempt | *,yaml) ;;
        *) fail "$place: nothing would check this $kind block" ;;
      esac
      last_kind=$kind kind=''
    elif [ -n "$kind" ]; then
      content+=$line$'\n'
    fi
    previous=$line
  done <"$page"
  [ -z "$kind" ] || fail "$place: the block never ends"
  [ ${#scripts[@]} -gt 0 ] || fail "$page has no block to run"
  say "$page, at $SECONDS s"
}

follow_until() { # follow_until TEXT: runs the blocks before the next one that holds TEXT
  while [ "$next" -lt ${#scripts[@]} ]; do
    [[ ${scripts[next]} != *"$1"* ]] || return 0
    follow_block
  done
  fail "$page has no further block with: $1"
}

follow_through() { follow_until "$1"; follow_block; }
follow_to_the_end() { while [ "$next" -lt ${#scripts[@]} ]; do follow_block; done; }

follow_block() { # sets $output, for `prints`
  local command commands expected printed
  is_explained
  mapfile -t commands < <(printf %s "${scripts[next]}" | sed -z 's/\\\n//g')
  output=''
  for command in "${commands[@]}"; do
    echo "\$ $command"
    expected=0 status=0
    [[ ! $command =~ \#.*exits\ ([0-9]+) ]] || expected=${BASH_REMATCH[1]}
    pushd "$HOME" >/dev/null || exit
    eval "$command" </dev/null &>"$WORK/printed" || status=$?
    popd >/dev/null || exit
    printed=$(sed -e "s|$HOME|~|g" -e 's|\[y/N\] |&y\n|' "$WORK/printed")
    [ -z "$printed" ] || echo "$printed"
    [ "$status" = "$expected" ] || fail "${places[next]}: exit code $status, and the page says $expected"
    output+=$printed$'\n'
  done
  check_shown_output
  next=$((next + 1))
}

check_shown_output() {
  local line rest
  rest=$'\n'$(steady <<<"$output")$'\n'
  while IFS= read -r line; do
    case $line in
      '' | ...) continue ;;
      *' ...') line=${line%...} ;;
      *) line+=$'\n' ;;
    esac
    [[ $rest == *$'\n'"$line"* ]] || fail "${places[next]}: the page shows a line that was not printed there: $line"
    rest=$'\n'${rest#*$'\n'"$line"}
  done < <(steady <<<"${shown[next]}")
}

# Times, serials and key ids, the names of pods, and the widths of columns.
steady() {
  sed -E -e 's/[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:]{5,8}(Z| UTC)?)?/TIME/g' \
    -e 's/[A-Z][a-z]{2} [A-Z][a-z]{2} +[0-9]+ [0-9:]{8} [0-9]{4}/TIME/g' \
    -e 's/\b[0-9a-f]{16,}\b/HEX/g' \
    -e 's/tiller-deploy-[a-z0-9]+-[a-z0-9]{5}\b/POD/g' \
    -e 's/[[:space:]]+/ /g; s/^ //; s/ $//'
}

# tillerguard asks only on a terminal, and at most twice. The answers come through a pipe that stays open, or `script`
# would linger.
tillerguard() {
  # A command that reads a pipe asks nothing.
  [[ " $* " != *" - "* ]] || { command tillerguard "$@"; return; }
  local keyboard
  keyboard=$(mktemp -u -p "$WORK")
  mkfifo "$keyboard"
  {
    printf 'y\ny\n' >&0
    SHELL=$BASH script --quiet --return --command "tillerguard ${*@Q} >&3 2>&4" /dev/null 3>&1 4>&2 >/dev/null
  } <>"$keyboard"
}

become() { # become USER: the blocks that follow run in a new shell of this user's, as far as Helm and kubectl can tell
  unset TILLER_NAMESPACE "${!HELM_@}"
  export KUBECONFIG=$LAB_DIR/$1.conf HOME=$WORK/$1
  mkdir -p "$HOME"
  ln -sfn "$PWD/examples" "$HOME/examples"
}
