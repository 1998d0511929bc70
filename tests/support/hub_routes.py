"""The Hub's HTTP interface, as far as `huggingface_hub`, `datasets` and tokenmill use it."""

import base64
import html
import json
import re
import time
from urllib.parse import parse_qs, quote, urlencode

import yaml

from tests.support.hub_repos import DATE, Content, Reply, is_lfs, refusal

_API = r"/api/(datasets|models)/([^/]+/[^/]+)"
_SITE = r"/(?:(datasets)/)?([^/]+/[^/]+)"

ROUTES = []


def route(kind, method, pattern):
    def register(function):
        ROUTES.append((kind, method, re.compile(pattern), function))
        return function

    return register


def _repo(hub, request, kind, name, *, write=False, content=False):
    if request.token not in (None, hub.token, hub.stranger):
        raise refusal(401, "Invalid credentials in Authorization header")
    repo = hub.repos.get(name if kind == "datasets" else f"models/{name}")
    member = request.token == hub.token
    if repo is None or (repo.private and not member):
        raise refusal(404 if request.token else 401, "Repository not found", "RepoNotFound")
    if repo.gated and content and not member:
        raise refusal(403 if request.token else 401, "Access is restricted", "GatedRepo")
    if write and not member:
        raise refusal(403 if request.token else 401, "You have no right to write to this repo")
    return repo


def _commit(repo, revision):
    if commit := repo.at(revision or "main"):
        return commit
    raise refusal(404, f"Invalid rev id: {revision}", "RevisionNotFound")


def _metadata(text):
    front = re.match(r"\s*---\r?\n(.*?)\r?\n---", text, re.DOTALL)
    return (yaml.safe_load(front[1]) if front else None) or {}


@route("api", "GET", _API + r"(?:/revision/(.+))?")
def info(hub, request, kind, name, revision):
    repo = _repo(hub, request, kind, name)
    commit = _commit(repo, revision)
    body = {"id": name, "sha": commit.oid, "private": repo.private, "lastModified": DATE}
    body |= {"gated": repo.gated and "manual", "tags": []}
    if card := commit.files.get("README.md"):
        metadata = _metadata(card.read().decode())
        body["cardData"] = json.loads(json.dumps(metadata, default=str))
    wanted = request.query.get("expand") or request.query.get("expand[]")
    if not wanted or "siblings" in wanted:
        body["siblings"] = [{"rfilename": path} for path in commit.files]
    return Reply(body)


@route("api", "GET", _API + r"/tree/([^/]+)/?(.*)")
def tree(hub, request, kind, name, revision, folder):
    commit = _commit(_repo(hub, request, kind, name), revision)
    if (folder := folder.strip("/")) not in commit.children:
        raise refusal(404, f"{folder} does not exist", "EntryNotFound")
    paths = list(commit.children[folder])
    if request.query.get("recursive", [""])[0].lower() in ("true", "1"):
        for path in paths:
            paths.extend(commit.children.get(path, ()))
    first = int(request.query.get("cursor", [0])[0])
    headers = {}
    if first + hub.page < len(paths):
        query = urlencode(request.query | {"cursor": first + hub.page}, doseq=True)
        headers["Link"] = f'<{hub.origin or hub.url}{request.raw_path}?{query}>; rel="next"'
    return Reply([commit.entry(path) for path in paths[first : first + hub.page]], 200, headers)


@route("api", "POST", _API + r"/paths-info/(.+)")
def paths_info(hub, request, kind, name, revision):
    commit = _commit(_repo(hub, request, kind, name), revision)
    paths = parse_qs(request.body.decode()).get("paths", [])
    return Reply([commit.entry(p) for p in paths if p in commit.files or p in commit.children])


@route("api", "GET", _API + r"/commits/(.+)")
def commits(hub, request, kind, name, revision):
    history = reversed(_repo(hub, request, kind, name).commits)
    same = {"message": "", "date": DATE, "authors": []}
    return Reply([{"id": commit.oid, "title": commit.title} | same for commit in history])


@route("api", "GET", _API + r"/auth-check(/write)?")
def auth_check(hub, request, kind, name, write):
    _repo(hub, request, kind, name, write=bool(write), content=True)
    return Reply({})


@route("api", "GET", r"/api/whoami-v2")
def whoami(hub, request):
    if request.token != hub.token:
        raise refusal(401, "Invalid credentials in Authorization header")
    auth = {"type": "access_token", "accessToken": {"role": "write", "displayName": "tests"}}
    return Reply({"type": "user", "name": hub.user, "orgs": [], "auth": auth})


@route("resolve", "GET", _SITE + r"/resolve/([^/]+)/(.+)")
def resolve(hub, request, kind, name, revision, path):
    commit = _commit(_repo(hub, request, kind, name, content=path != "README.md"), revision)
    request.file = path
    headers = {"X-Repo-Commit": commit.oid}
    if (content := commit.files.get(path)) is None:
        raise refusal(404, "Entry not found", "EntryNotFound", **headers)
    etag = f'"{commit.oid_of(path)}"'
    if not (hub.redirects and is_lfs(path, content.size)):
        return Reply(content, 200, headers | {"ETag": etag})
    hub.objects[content.sha256] = content
    target = f"{hub.cdn}/cdn/{content.sha256}/{quote(path)}?signature={hub.signature}"
    headers |= {"Location": target, "X-Linked-ETag": etag, "X-Linked-Size": content.size}
    return Reply(None, 302, headers)


@route("cdn", "GET", r"/cdn/(\w+)/(.+)")
def cdn(hub, request, oid, path):
    request.file = path
    if request.query.get("signature") != [hub.signature]:
        raise Reply({"error": "The signature has expired"}, 403)
    return Reply(hub.objects[oid], 200, {"ETag": f'"cdn-{oid[:16]}"'})


@route("plain", "GET", r"/files/(.*)")
def plain(hub, request, path):
    request.file = path
    if content := hub.site.get(path):
        return Reply(content, 200, {"ETag": f'"{content.sha256}"'} if hub.etags else {})
    folder = path.rstrip("/") + "/"
    inside = (name[len(folder) :] for name in hub.site if name.startswith(folder))
    names = {"".join(name.partition("/")[:2]) for name in inside}
    if not (hub.indexes and names):
        raise Reply({"error": "Not found"}, 404)
    if path != folder:
        query = urlencode(request.query, doseq=True)
        return Reply(None, 301, {"Location": f"{request.raw_path}/?{query}".rstrip("?")})
    links = [f'<a href="{quote(name)}">{html.escape(name)}</a>' for name in sorted(names)]
    page = '<html><a href="../">Up</a><a href="?C=N">Sort</a>' + "".join(links) + "</html>"
    return Reply(Content(page), 200, {"Content-Type": "text/html"})


@route("api", "POST", r"/api/repos/create")
def create(hub, request):
    asked = json.loads(request.body)
    if request.token != hub.token:
        raise refusal(403 if request.token else 401, "Invalid username or password.")
    name = f"{asked.get('organization') or hub.user}/{asked['name']}"
    key = name if asked.get("type") == "dataset" else f"models/{name}"
    url = f"{hub.url}/datasets/{name}" if key == name else f"{hub.url}/{name}"
    if key in hub.repos:
        return Reply({"error": "You already created this repo", "url": url}, 409)
    private = bool(asked.get("private")) or asked.get("visibility") == "private"
    hub.add(key, {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}, private=private)
    return Reply({"url": url, "name": name})


@route("api", "POST", _API + r"/branch/(.+)")
def branch(hub, request, kind, name, revision):
    repo = _repo(hub, request, kind, name, write=True)
    if revision in repo.branches:
        raise refusal(409, "Reference already exists")
    repo.branches[revision] = repo.at()
    return Reply({})


def _card_errors(text):
    try:
        metadata = _metadata(text)
    except yaml.YAMLError as error:
        return [str(error)]
    if not isinstance(metadata, dict):
        return ["The metadata must be a mapping"]
    configs = metadata.get("configs", [])
    if not isinstance(configs, list) or not all("config_name" in config for config in configs):
        return ['"configs" must be a list, each with a "config_name"']
    if not all(isinstance(config["config_name"], str) for config in configs):
        return ['"config_name" must be a string']
    return []


@route("api", "POST", r"/api/validate-yaml")
def validate_yaml(hub, request):
    errors = [{"message": text} for text in _card_errors(json.loads(request.body)["content"])]
    return Reply({"errors": errors, "warnings": []}, 400 if errors else 200)


@route("api", "POST", _API + r"/preupload/(.+)")
def preupload(hub, request, kind, name, revision):
    commit = _commit(_repo(hub, request, kind, name, write=True), revision)
    files = []
    for file in json.loads(request.body)["files"]:
        path = file["path"]
        lfs = is_lfs(path, file["size"])
        entry = {"path": path, "uploadMode": "lfs" if lfs else "regular", "shouldIgnore": False}
        files.append(entry | ({"oid": commit.oid_of(path)} if path in commit.files else {}))
    return Reply({"files": files, "commitOid": commit.oid})


@route("api", "POST", _SITE + r"\.git/info/lfs/objects/batch")
def lfs_batch(hub, request, kind, name):
    _repo(hub, request, kind, name, write=True)
    asked = json.loads(request.body)
    objects = asked["objects"]
    if hub.xet and "xet" in asked.get("transfers", ()):
        return Reply({"transfer": "xet", "objects": objects})
    for item in objects:
        if item["size"] > hub.limits.file_bytes:
            item["error"] = {"code": 422, "message": "The file is too large"}
        elif item["oid"] not in hub.objects:
            item["actions"] = {"upload": {"href": f"{hub.cdn}/lfs/{item['oid']}"}}
    return Reply({"transfer": "basic", "objects": objects})


@route("upload", "PUT", r"/lfs/(\w+)")
def lfs_put(hub, request, oid):
    if (content := Content(request.body)).sha256 != oid:
        raise refusal(400, "The content does not match its hash")
    hub.objects[oid] = content
    return Reply({})


@route("api", "GET", _API + r"/xet-write-token/.+")
def xet_token(hub, request, kind, name):
    _repo(hub, request, kind, name, write=True)
    url, token, expiry = hub.cdn, "xet_token", int(time.time()) + 3600
    headers = {"X-Xet-Cas-Url": url, "X-Xet-Access-Token": token, "X-Xet-Token-Expiration": expiry}
    return Reply({"casUrl": url, "accessToken": token, "exp": expiry}, 200, headers)


@route("upload", "POST", r"(?:/v1)?/(xorb|shard)s?(?:/.*)?")
def xet_upload(hub, request, kind):
    return Reply({"was_inserted": True} if kind == "xorb" else {"result": 1})


def _apply(hub, files, key, value):
    """Apply one line of a commit. Returns the paths added and those deleted."""
    path = value["path"]
    if path.startswith("/") or {"..", ".git", ""} & set(path.rstrip("/").split("/")):
        raise refusal(400, f"Invalid path: {path}")
    if key == "lfsFile":
        if value["oid"] not in hub.objects:
            raise refusal(400, f"The LFS pointer of {path} points to a file that does not exist")
        files[path] = hub.objects[value["oid"]]
    elif key == "file":
        files[path] = content = Content(base64.b64decode(value["content"]))
        if is_lfs(path, content.size):
            raise refusal(400, f"{path} must be stored with LFS")
        if path == "README.md" and (errors := _card_errors(content.read().decode())):
            raise refusal(400, f"Invalid metadata in README.md: {errors[0]}")
    else:
        below = path.rstrip("/") + "/"
        gone = [n for n in files if (n == path if key == "deletedFile" else n.startswith(below))]
        if not gone:
            raise refusal(404, "A file with this name doesn't exist", "EntryNotFound")
        for name in gone:
            del files[name]
        return (), tuple(gone)
    return (path,), ()


@route("commit", "POST", _API + r"/commit/(.+)")
def commit(hub, request, kind, name, revision):
    repo = _repo(hub, request, kind, name, write=True)
    head = _commit(repo, revision)
    header, *lines = map(json.loads, request.body.splitlines())
    if not head.oid.startswith(header["value"].get("parentCommit", "")):
        raise refusal(412, "A commit has happened since. Please refresh and try again.")
    if len(lines) > hub.limits.commit_files:
        raise refusal(413, f"A commit may hold {hub.limits.commit_files} files, not {len(lines)}")
    files, added, deleted = dict(head.files), (), ()
    for line in lines:
        new, gone = _apply(hub, files, line["key"], line["value"])
        added, deleted = added + new, deleted + gone
    made = repo.commit(files, header["value"]["summary"], revision, added, deleted)
    if max(map(len, made.children.values())) > hub.limits.folder_entries:
        repo.commits.pop()
        repo.branches[revision] = head
        raise refusal(400, f"A folder may hold {hub.limits.folder_entries} entries")
    url = f"{hub.url}/{'datasets/' * (kind == 'datasets')}{name}/commit/{made.oid}"
    return Reply({"success": True, "commitOid": made.oid, "commitUrl": url})
