"""A fake Elasticsearch server, following Elastic's API documentation.

It implements the product header, the vendor media types, and the searching and indexing that the tests use.
A document's score depends on the tokens that its title shares with the query.
"""

import json
import re
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

MEDIA_TYPE = re.compile(r"application/(json|x-ndjson|vnd\.elasticsearch\+(json|x-ndjson); ?compatible-with=[89])")


def build_error(status, error_type, reason):
    cause = {"type": error_type, "reason": reason}
    return status, {"error": {"root_cause": [cause], **cause}, "status": status}


# The response of a multi-shard index in which one shard has no hit: the others fail, and their hits are omitted.
PARTIAL_SHARD_FAILURE = 200, {"_shards": {"total": 3, "failed": 1}, "hits": {"total": {"value": 2}, "hits": []}}


def tokenize(value):
    return re.findall(r"\w+", str(value).lower())


class FakeElasticsearch(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.indices = defaultdict(dict)
        self.requests = []
        self.delay, self.credentials, self.is_down = 0, None, False
        self.id_query_error = build_error(
            400, "illegal_argument_exception", "Fielddata access on the _id field is disallowed"
        )

    def handle_request(self, method, path, parameters, body):
        index, _, action = path.strip("/").partition("/")
        if not index:
            return 200, {"name": "fake", "version": {"number": "9.0.0"}, "tagline": "You Know, for Search"}
        if "_msearch" in (index, action):
            lines = list(map(json.loads, body.splitlines()))
            results = [
                self.search(head.get("index", index), search)
                for head, search in zip(lines[::2], lines[1::2], strict=True)
            ]
            return 200, {"took": 1, "responses": [payload | {"status": status} for status, payload in results]}
        if method == "PUT":
            self.indices[index] = {}
            return 200, {"acknowledged": True}
        if index not in self.indices:
            return build_error(404, "index_not_found_exception", f"no such index [{index}]")
        if action == "_bulk":
            return self.apply_bulk(self.indices[index], map(json.loads, body.splitlines()))
        if action == "_count":
            return 200, {"count": len(self.indices[index])}
        if action == "_mget":
            ids = [document["_id"] for document in json.loads(body)["docs"]]
            results = (
                {"_id": document_id, "found": True, "_source": self.indices[index][document_id]} for document_id in ids
            )
            return 200, {"docs": [{"_index": index, "_version": 1} | document for document in results]}
        if action == "_search":
            paging = {key: int(parameters[key]) for key in ("from", "size") if key in parameters}
            return self.search(index, json.loads(body or "{}") | paging)
        return 200, {}

    def apply_bulk(self, documents, lines):
        results = []
        for line in lines:
            ((action, metadata),) = line.items()
            if action == "delete":
                documents.pop(metadata["_id"], None)
            else:
                documents[metadata["_id"]] = next(lines)
            results.append(line)
        return 200, {"errors": False, "items": results}

    def search_ids(self, index, body):
        status, payload = self.search(index, body | {"docvalue_fields": []})
        hits = payload["hits"]["hits"]
        hits[:] = [{"_index": index, "_score": hit["_score"], "fields": {"_id": [hit["_id"]]}} for hit in hits]
        return status, payload

    def search(self, index, body):
        if "_id" in body.get("docvalue_fields", ()):
            return self.id_query_error or self.search_ids(index, body)
        query = body.get("query", {"match_all": {}})
        ((query_type, terms),) = (query["bool"]["must"] if "bool" in query else query).items()
        if query_type not in ("match_all", "match", "multi_match"):
            return build_error(400, "parsing_exception", f"unknown query [{query_type}]")
        query_tokens = set(tokenize(terms.get("query") or " ".join(terms.values())))
        hits, id_filter = [], query.get("bool", {}).get("filter")
        for document_id, source in self.indices[index].items():
            if isinstance(id_filter, dict) and document_id not in id_filter["terms"]["_id"]:
                continue
            title = tokenize(source.get("title", ""))
            if score := len(query_tokens & set(title)) / len(title) ** 0.2 if query_tokens else 1.0:
                hits.append({"_index": index, "_id": document_id, "_score": round(score, 5), "_source": source})
        hits.sort(key=lambda hit: -hit["_score"])
        start, max_score = body.get("from", 0), hits[0]["_score"] if hits else None
        page = hits[start : start + body.get("size", 10)]
        hits_section = {"total": {"value": len(hits), "relation": "eq"}, "max_score": max_score, "hits": page}
        return 200, {"took": 1, "timed_out": False, "_shards": {"total": 1, "failed": 0}, "hits": hits_section}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send_result(self):
        server, target = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        server.requests.append((self.command, target.path, self.headers))
        if server.is_down:
            self.close_connection = True
            return
        time.sleep(server.delay)
        accept, content_type = self.headers.get("accept", ""), self.headers.get("content-type", "")
        if server.credentials and self.headers.get("authorization") != server.credentials:
            status, payload = build_error(
                401, "security_exception", "unable to authenticate user [admin] for REST request"
            )
        elif body and not MEDIA_TYPE.fullmatch(content_type):
            status, payload = build_error(
                406, "media_type_header_exception", f"Content-Type header [{content_type}] is not supported"
            )
        elif target.path.endswith("_msearch") and "x-ndjson" not in content_type:
            status, payload = build_error(406, "media_type_header_exception", "_msearch requires x-ndjson")
        elif body and ("compatible-with" in accept) != ("compatible-with" in content_type):
            status, payload = build_error(
                400, "media_type_header_exception", "a compatible version is required on both"
            )
        else:
            status, payload = server.handle_request(self.command, target.path, dict(parse_qsl(target.query)), body)
        content = json.dumps(payload).encode()  # JSON is also valid YAML.
        response_type = accept.replace("; ", ";") if "vnd." in accept else "application/json"
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("X-elastic-product", "Elasticsearch")
            self.send_header("Content-Type", "application/yaml" if "format=yaml" in target.query else response_type)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_POST = do_PUT = do_HEAD = do_DELETE = send_result

    def log_message(self, *_):
        pass


@contextmanager
def run_fake_elasticsearch():
    with FakeElasticsearch() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
