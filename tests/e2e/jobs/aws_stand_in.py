"""Plays S3 and SageMaker on loopback for the command in its arguments.

Uploads go to s3/BUCKET/KEY, and the request for a training job to request.json.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

IDENTITY = """<GetCallerIdentityResponse><GetCallerIdentityResult>
<Account>123456789012</Account></GetCallerIdentityResult></GetCallerIdentityResponse>"""


class Services(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, text=""):
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.answer("<ListAllMyBucketsResult><Buckets/></ListAllMyBucketsResult>")

    def do_PUT(self):
        file, content = Path("s3" + unquote(urlsplit(self.path).path)), self.body()
        if len(file.parts) > 2:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        self.answer()

    def do_POST(self):
        action, body = self.headers.get("X-Amz-Target", ""), self.body()
        if action.endswith("CreateTrainingJob"):
            Path("request.json").write_bytes(body)
        if not action.endswith("TrainingJob"):
            return self.answer('{"logStreams": []}' if action else IDENTITY)
        job = json.loads(Path("request.json").read_text())
        job.update(TrainingJobStatus="Completed", SecondaryStatus="Completed")
        job.update(TrainingJobArn="arn:aws:sagemaker:us-east-1:123456789012:training-job/job")
        transition = {"Status": "Completed", "StartTime": 0, "StatusMessage": "done"}
        job.update(SecondaryStatusTransitions=[transition], LastModifiedTime=0, CreationTime=0)
        self.answer(json.dumps(job))


server = ThreadingHTTPServer(("127.0.0.1", 0), Services)
threading.Thread(target=server.serve_forever, daemon=True).start()
# The SDKs would send these two to AWS itself, whatever the endpoint.
modules = {"TelemetryOptOut": True, "Session": {"DefaultS3Bucket": "bucket"}}
settings = {"SchemaVersion": "1.0", "SageMaker": {"PythonSDK": {"Modules": modules}}}
Path("sdk.yaml").write_text(json.dumps(settings))
os.environ.update(
    SAGEMAKER_USER_CONFIG_OVERRIDE="sdk.yaml",
    AWS_MAX_ATTEMPTS="1",
    AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.server_port}",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ACCESS_KEY_ID="none",
    AWS_SECRET_ACCESS_KEY="none",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_REQUEST_CHECKSUM_CALCULATION="when_required",
)
sys.exit(subprocess.call(sys.argv[1:]))
