"""Expired dummy OAuth tokens, and a token server on loopback with single-use refresh tokens."""

import base64
import json
import ssl
import time
from urllib.parse import parse_qsl

from .model import ModelRequestHandler

PROVIDER_HOSTS = (
    "platform.claude.com",
    "api.anthropic.com",
    "console.anthropic.com",
    "claude.ai",
    "oauth2.googleapis.com",
)
SCOPES = ["user:inference", "user:profile"]
CREDENTIAL_FILES = {"claude-code": "~/.claude/.credentials.json", "codex": "~/.codex/auth.json"}


def create_jwt(lifetime_seconds):
    claims = {
        "exp": int(time.time()) + lifetime_seconds,
        "email": "test@example.invalid",
        "https://api.openai.com/auth": {"chatgpt_account_id": "account", "chatgpt_plan_type": "plus"},
    }
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class OAuthServer:
    """Extends the model server with a token endpoint and an HTTPS proxy that answers for `PROVIDER_HOSTS`."""

    def __init__(self, test_env, response_delay):
        self.test_env = test_env
        self.response_delay = response_delay
        self.issued_count = 0
        self.rejected_count = 0

        certificate = test_env.root / "vendors.crt"
        key = test_env.root / "vendors.secret"
        alt_names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in PROVIDER_HOSTS)
        openssl_command = ["openssl", "req", "-x509", "-noenc", "-subj", "/CN=test", "-addext", alt_names]
        test_env.run_command(*openssl_command, "-out", certificate, "-keyout", key).check_returncode()
        tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls_context.load_cert_chain(certificate, key)
        oauth_server = self

        class ProviderHandler(ModelRequestHandler):
            def do_CONNECT(self):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                tls_socket = tls_context.wrap_socket(self.connection, server_side=True)
                ProviderHandler(tls_socket, self.client_address, self.server)

            def do_POST(self):
                if self.path.endswith("/token"):
                    body = self.rfile.read(int(self.headers["content-length"])).decode()
                    status, response = oauth_server.exchange_token(body)
                    self.send_json(status, response)
                else:
                    super().do_POST()

        test_env.model.RequestHandlerClass = ProviderHandler
        test_env.env |= {
            "HTTPS_PROXY": test_env.model.url,
            "NO_PROXY": "127.0.0.1",
            "NODE_EXTRA_CA_CERTS": str(certificate),
        }

    @property
    def current_refresh_token(self):
        return f"dummy-refresh-token-{self.issued_count}"

    def exchange_token(self, body):
        form = json.loads(body) if body.startswith("{") else dict(parse_qsl(body))
        if form.get("refresh_token") != self.current_refresh_token:
            self.rejected_count += 1
            return 400, {"error": "invalid_grant"}

        self.issued_count += 1
        tokens = {
            "refresh_token": self.current_refresh_token,
            "access_token": create_jwt(86_400),
            "id_token": create_jwt(86_400),
        }
        # During the delay, the old refresh token is invalid and the agent has not received the new one.
        time.sleep(self.response_delay)

        return 200, tokens | {"expires_in": 86_400, "scope": " ".join(SCOPES)}

    def has_current_token(self, agent):
        return self.current_refresh_token in self.test_env.read_file(CREDENTIAL_FILES[agent])

    def install_expired_token(self, agent):
        """Configures `agent` for OAuth, with an expired access token and a valid refresh token."""
        if agent == "claude-code":
            self._install_claude_token()
        elif agent == "codex":
            self._install_codex_token()
        else:
            self._install_gemini_token()

    def _install_claude_token(self):
        test_env = self.test_env
        del test_env.env["ANTHROPIC_API_KEY"], test_env.env["ANTHROPIC_BASE_URL"]
        tokens = {
            "accessToken": "dummy",
            "refreshToken": self.current_refresh_token,
            "expiresAt": int(time.time() - 60) * 1000,
        }
        test_env.update_json(
            CREDENTIAL_FILES["claude-code"], claudeAiOauth=tokens | {"scopes": SCOPES, "subscriptionType": "max"}
        )

    def _install_codex_token(self):
        test_env = self.test_env
        test_env.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{test_env.model.url}/oauth/token"
        backend_setting = f'chatgpt_base_url = "{test_env.model.url}/backend-api/"\n'
        settings = backend_setting + test_env.read_file("~/.codex/config.toml") + "requires_openai_auth = true\n"
        test_env.write_file("~/.codex/config.toml", settings)

        tokens = {
            "id_token": create_jwt(-60),
            "access_token": create_jwt(-60),
            "refresh_token": self.current_refresh_token,
            "account_id": "account",
        }
        test_env.update_json(
            CREDENTIAL_FILES["codex"], auth_mode="chatgpt", tokens=tokens, last_refresh="2026-01-01T00:00:00Z"
        )

    def _install_gemini_token(self):
        test_env = self.test_env
        del test_env.env["GEMINI_API_KEY"], test_env.env["GOOGLE_GEMINI_BASE_URL"]
        test_env.update_json("~/.gemini/settings.json", security={"auth": {"selectedType": "oauth-personal"}})
        tokens = {"access_token": "dummy", "refresh_token": self.current_refresh_token, "expiry_date": 1}
        test_env.update_json("~/.gemini/oauth_creds.json", **tokens)

    def revoke_refresh_token(self):
        self.issued_count += 1
