"""Made-up credentials in their providers' shapes, generated when they are needed, and the places people put them."""

import base64
import json
import random
import string

BASE62 = string.ascii_letters + string.digits
URL_SAFE, BASE64, HEX = BASE62 + "-_", BASE62 + "+/", "0123456789abcdef"


def credentials(chance):
    """Each kind's name and value. The name is what a person would call it."""

    def of(alphabet, length):
        # A token that ends in a dash cannot be told from a token and a dash.
        return "".join(chance.choices(alphabet, k=length - 1)) + chance.choice(alphabet.strip("-_"))

    def digits(length):
        return chance.choice("123456789") + of(string.digits, length - 1)

    def encoded(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    key_lines = "\n".join(of(BASE64, 64) for _ in range(12))
    return {
        "anthropic api key": f"sk-ant-api03-{of(URL_SAFE, 93)}AA",
        "claude oauth token": f"sk-ant-oat01-{of(URL_SAFE, 93)}AA",
        "openai api key": f"sk-proj-{of(URL_SAFE, 74)}T3BlbkFJ{of(URL_SAFE, 74)}",
        "openrouter api key": f"sk-or-v1-{of(HEX, 64)}",
        "deepseek api key": f"sk-{of(HEX, 32)}",
        "groq api key": f"gsk_{of(BASE62, 52)}",
        "xai api key": f"xai-{of(BASE62, 80)}",
        "perplexity api key": f"pplx-{of(BASE62, 48)}",
        "replicate token": f"r8_{of(BASE62, 37)}",
        "mistral api key": of(BASE62, 32),
        "hugging face token": f"hf_{of(string.ascii_letters, 34)}",
        "github token": f"ghp_{of(BASE62, 36)}",
        "github oauth token": f"gho_{of(BASE62, 36)}",
        "github fine grained token": f"github_pat_{of(BASE62, 22)}_{of(BASE62, 59)}",
        "github client secret": of(HEX, 40),
        "gitlab token": f"glpat-{of(URL_SAFE, 20)}",
        "aws access key id": f"AKIA{of(string.ascii_uppercase + '234567', 16)}",
        "aws secret access key": of(BASE64, 40),
        "google api key": f"AIza{of(URL_SAFE, 35)}",
        "google client secret": f"GOCSPX-{of(URL_SAFE, 28)}",
        "google access token": f"ya29.{of(URL_SAFE, 120)}",
        "azure client secret": f"{of(BASE62, 3)}8Q~{of(URL_SAFE, 34)}",
        "azure storage account key": f"{of(BASE64, 86)}==",
        "slack bot token": f"xoxb-{digits(12)}-{digits(13)}-{of(BASE62, 24)}",
        "slack webhook": f"https://hooks.slack.com/services/T{digits(8)}/B{digits(10)}/{of(BASE62, 24)}",
        "discord bot token": f"M{of(BASE62, 25)}.G{of(URL_SAFE, 5)}.{of(URL_SAFE, 38)}",
        "discord client secret": of(URL_SAFE, 32),
        "telegram bot token": f"{digits(10)}:AA{of(URL_SAFE, 33)}",
        "stripe secret key": f"sk_live_{of(BASE62, 99)}",
        "stripe webhook secret": f"whsec_{of(BASE62, 32)}",
        "sendgrid api key": f"SG.{of(URL_SAFE, 22)}.{of(URL_SAFE, 43)}",
        "twilio auth token": of(HEX, 32),
        "mailchimp api key": f"{of(HEX, 32)}-us14",
        "npm token": f"npm_{of(BASE62, 36)}",
        "pypi token": f"pypi-AgEIcHlwaS5vcmc{of(URL_SAFE, 150)}",
        "docker hub token": f"dckr_pat_{of(URL_SAFE, 27)}",
        "digitalocean token": f"dop_v1_{of(HEX, 64)}",
        "databricks token": f"dapi{of(HEX, 32)}",
        "shopify token": f"shpat_{of(HEX, 32)}",
        "linear api key": f"lin_api_{of(BASE62, 40)}",
        "notion token": f"ntn_{digits(11)}{of(BASE62, 35)}",
        "vault token": f"hvs.{of(URL_SAFE, 95)}",
        "session jwt": f"{encoded({'alg': 'HS256'})}.{encoded({'sub': digits(9), 'iat': 1})}.{of(URL_SAFE, 43)}",
        "ssh identity": f"-----BEGIN RSA {'PRIVATE'} KEY-----\n{key_lines}\n-----END RSA PRIVATE KEY-----",
        "database url": f"postgres://app:{of(BASE62, 18)}@db.internal:5432/app",
        "bearer header": f"Authorization: Bearer {of(BASE62, 36)}",
        "basic header": f"Authorization: Basic {base64.b64encode(f'deploy:{of(BASE62, 16)}'.encode()).decode()}",
        "database password": of(BASE62, 16) + "7!q",
    }


def settings(name, value, chance):
    key = name.replace(" ", "_")
    sentence = chance.choice(
        ["My {} is {}.", "Use this {} ({}), please.", "Here is the {}: {}, thanks", "Is the {} {}?"]
    )
    return {
        "prose": sentence.format(name, value),
        "unlabelled": f"It fails with {value}, why?",
        "json": json.dumps({key: value, "retries": 3}),
        "escaped json": json.dumps({"output": json.dumps({key: value, "retries": 3}, indent=1)}),
        "env file": f"DEBUG=1\n{key.upper()}={value}\nPORT=80\n",
        "code": f"client = connect({key}={json.dumps(value)})\n",
    }


def samples(seed, rounds):
    """The kind, the setting, the text, and a piece of the secret that redaction must remove."""
    chance = random.Random(seed)
    for _ in range(rounds):
        for name, value in credentials(chance).items():
            piece = value[40:52] if "\n" in value else value[17:29] if name == "database url" else value[-18:-6]
            for setting, text in settings(name, value, chance).items():
                yield name, setting, text, piece
