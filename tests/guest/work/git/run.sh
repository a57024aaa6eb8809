# shellcheck shell=sh
# Commits, clones, merges, pushes and collects. With fixed dates, the last id covers every byte.
set -eu
export GIT_CONFIG_NOSYSTEM=1 GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
git config --global user.name test
git config --global user.email test@example.invalid
git init --quiet --initial-branch=main first
cd first
for number in $(seq 100); do
    echo "$number" >"file $number"
done
mkdir tools
seq 20000 >tools/long
chmod +x tools/long
ln -s tools/long link
git add .
git commit --quiet --message=first
cd ..

git clone --quiet --bare first hub.git
git clone --quiet "file://$PWD/hub.git" second
cd second
git switch --quiet --create topic
echo more >>./link
git mv 'file 1' tools/one
git status --porcelain
git commit --quiet --all --message=second
git switch --quiet main
git rm --quiet 'file 2'
git commit --quiet --message=third
git merge --quiet --no-edit topic
git push --quiet origin main
git gc --quiet --aggressive --prune=now
git fsck --strict
git count-objects -v | grep -E '^(count|in-pack|packs):'
git status --porcelain
git -C ../hub.git rev-parse main
