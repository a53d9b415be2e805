/** Both are below the home of the session's user. */
export const REPO = 'repo';
export const SEED = '.stockade-seed';

/** Files are as git stores them, in both directions. The user's own checkout converts them, with the user's filters. */
const NO_CONVERSION = `echo '* -text -ident -filter -working-tree-encoding'`;

/** Makes the repository. Its arguments are the object format, branch, HEAD, index's tree, working tree, author and directory. */
export const PLANT = `set -euo pipefail
format=$1 branch=$2 head=$3 index=$4 tree=$5 seed=~/${SEED}
mkdir -p ~/${REPO} && cd ~/${REPO}
git init -q --template= --object-format="$format" --initial-branch="\${branch:-main}"
mkdir .git/info .git/hooks
${NO_CONVERSION} >.git/info/attributes
git config user.name "$6"
git config user.email agent@stockade.invalid
ln "$seed"/objects/pack/* .git/objects/pack/ 2>/dev/null || cp "$seed"/objects/pack/* .git/objects/pack/
[ ! -f "$seed/shallow" ] || cp "$seed/shallow" .git/
[ -z "$head" ] || git update-ref \${branch:+-m 'copied in'} $([ -n "$branch" ] || echo --no-deref) HEAD "$head"
git read-tree --reset -u "$tree"
git read-tree --reset "$index"
while IFS= read -rd '' own && IFS= read -rd '' path; do
  GIT_INDEX_FILE=.git/submodule-index git read-tree "$own"
  GIT_INDEX_FILE=.git/submodule-index git checkout-index -af --prefix="$path/"
  rm .git/submodule-index
done <"$seed/submodules"
mkdir -p "./$7"
`;

/**
 * Prints a line with the working tree's id, HEAD's or "-", and a count; then that many objects as `git cat-file --batch`
 * does. It works in a git directory of its own, and borrows from the agent's only while that is of use. Its arguments are
 * the object format, the first HEAD, the first working tree, and whether commits are wanted.
 */
export const HARVEST = `set -u -o pipefail
format=$1 base=$2 start=$3 seed=~/${SEED} theirs=~/${REPO}/.git
cd ~/${REPO} || exit
unset "\${!GIT_@}"
export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_NO_REPLACE_OBJECTS=1 LC_ALL=C
work=$(mktemp -d) || exit

gather() (
  set -e
  export GIT_DIR=$work/$1
  git init -q --bare --template= --object-format="$format"
  git config core.bare false
  git config core.compression 1
  export GIT_WORK_TREE=$PWD
  mkdir "$GIT_DIR/info"
  ${NO_CONVERSION} >"$GIT_DIR/info/attributes"
  [ ! -f "$theirs/info/exclude" ] || cp "$theirs/info/exclude" "$GIT_DIR/info/"
  [ ! -f "$seed/shallow" ] || cp "$seed/shallow" "$GIT_DIR/"
  alternates=$GIT_DIR/objects/info/alternates head=
  [ "$1" = files ] || [ ! -d "$seed/objects" ] || echo "$seed/objects" >"$alternates"
  if [ "$1" = commits ]; then
    echo "$theirs/objects" >>"$alternates"
    cp -RT "$theirs/refs" "$GIT_DIR/refs"
    cp "$theirs/HEAD" "$GIT_DIR/"
    [ ! -f "$theirs/packed-refs" ] || cp "$theirs/packed-refs" "$GIT_DIR/"
    head=$(git rev-parse -q --verify 'HEAD^{commit}') || [ -z "$base" ]
  fi
  git cat-file -e "$base^{commit}" 2>/dev/null || base=
  git cat-file -e "$start^{tree}" 2>/dev/null || start=

  # Which files are tracked decides which ignored ones come back.
  if [ "$1" != files ] && [ -f "$theirs/index" ] && GIT_INDEX_FILE=$theirs/index git ls-files -sz >"$GIT_DIR/tracked"; then
    git update-index -z --index-info <"$GIT_DIR/tracked"
  elif [ -n "$start" ]; then
    git read-tree "$start"
  fi
  # Git passes over a directory that is a repository itself, unless the index has something in it.
  empty=$(git hash-object -w /dev/null)
  while git ls-files -oz --exclude-standard >"$GIT_DIR/others" && grep -z '/$' "$GIT_DIR/others" >"$GIT_DIR/nested"; do
    cmp -s "$GIT_DIR/nested" "$GIT_DIR/tried" && break
    sed -z "s|.*|100644 $empty\\t&.stockade-none|" "$GIT_DIR/nested" | git update-index -z --index-info
    mv "$GIT_DIR/nested" "$GIT_DIR/tried"
  done
  git add -A
  tree=$(git write-tree)

  # A tree is compared with the base's only as part of a commit.
  export GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=stockade
  for one in $tree $start; do git commit-tree -m . \${base:+-p "$base"} "$one"; done >"$GIT_DIR/carriers"
  git rev-list --objects --no-object-names $head $(cat "$GIT_DIR/carriers") \${base:+"^$base"} -- >"$GIT_DIR/wanted"
  grep -vxFf "$GIT_DIR/carriers" "$GIT_DIR/wanted" >"$work/objects" || [ $? = 1 ]
  git cat-file --batch <"$work/objects" >/dev/null
  echo "$tree \${head:--} $(wc -l <"$work/objects")" >"$work/heading"
)

for level in \${4:+commits} seed files; do
  gather "$level" 2>"$work/complaint"
  if [ $? = 0 ]; then
    cat "$work/heading"
    GIT_DIR=$work/$level exec git cat-file --batch <"$work/objects"
  fi
done
tail -c 1000 "$work/complaint" >&2
exit 1
`;
