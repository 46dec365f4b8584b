"""`doctor`'s checks of `upstream.login: client` and `upstream.accounts`."""

from mqgate.errors import AcceptsAnyLogin, BrokerUnavailable
from mqgate.runtime.accounts import allows_by_account
from mqgate.runtime.frontend import Finding, Frontend


async def of_client_logins(frontend: Frontend) -> list[Finding]:
    context = frontend.context
    findings: list[Finding] = []
    for (address, mechanism), fault in (await context.login_proofs.survey()).items():
        if fault is None:
            text = f"the broker at {address} refuses a made-up {mechanism} login"
            findings.append(Finding("ok", text))
        elif isinstance(fault, AcceptsAnyLogin):
            remedy = "switch the broker's logins on and its guest off, or remove `login: client`"
            findings.append(Finding("problem", str(fault), remedy))
        else:
            text = f"cannot tell whether {address} refuses a wrong {mechanism} login: {fault}"
            findings.append(Finding("problem", text, "no client is let in there until it does"))
    if context.listener.upstream.login == "client":
        text = "the broker sees mqgate's address, so its own rules on addresses no longer hold"
        findings.append(Finding("warning", text, "repeat them as `from` in the users or rules"))
    return findings


async def of_accounts(frontend: Frontend) -> list[Finding]:
    context = frontend.context
    findings: list[Finding] = []
    for account, allows in allows_by_account(context.snapshot, context.listener).items():
        if account == context.account:
            continue
        try:
            found = await frontend.examine_account(account, allows)
        except BrokerUnavailable as error:
            found = [Finding("problem", str(error), "check its entry in upstream.accounts")]
        findings += (it._replace(text=f"account {account.username}: {it.text}") for it in found)
    return findings
