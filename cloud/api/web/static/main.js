// Starts the app: signs in, by a scanned code or a token, and then shows the frame.

import { useHash } from "./address.js";
import { createApi, request } from "./api.js";
import { Frame } from "./frame.js";
import { useSaved } from "./saved.js";
import { html, render, useEffect, useMemo, useState } from "./view.js";
import { Field, Form, Problem } from "./widgets.js";

function Main() {
  const [token, setToken] = useSaved("token");
  const [problem, setProblem] = useState(null);
  const hash = useHash();
  const scanned = new URLSearchParams(hash.slice(1));
  const code = scanned.get("signin");
  const signIn = (accepted) => {
    setProblem(null);
    setToken(accepted);
  };
  const api = useMemo(
    () =>
      createApi(token, () => {
        setProblem("this sign-in has expired or was revoked");
        setToken(null);
      }),
    [token],
  );

  useEffect(() => {
    if (!code) return;
    request("POST", "signin", { body: { code } })
      .then((reply) => signIn(reply.token), setProblem)
      // Replaced, so that the code does not stay in the history.
      .then(() => location.replace(`#${scanned.get("to") ?? "/"}`));
  }, [code]);

  if (code)
    return html`
      <main class="door"><p class="muted">Signing in…</p></main>
    `;
  if (!token)
    return html`
      <${SignIn} problem=${problem} onToken=${signIn} />
    `;
  return html`
    <${Frame} key=${token} api=${api} hash=${hash} signOut=${() => signIn(null)} />
  `;
}

function SignIn({ problem, onToken }) {
  const check = async (fields) => {
    const token = fields.token.trim();
    if (!/^[!-~]+$/.test(token)) throw new Error("the token is wrong");
    await request("GET", "api/me", { token });
    onToken(token);
  };
  return html`
    <main class="door">
      <img src="app/icon.svg" alt="" width="56" height="56" />
      <h1>Sign in to Wellhead</h1>
      <${Problem} error=${problem} />
      <p>Scan a sign-in code from an admin with this device's camera, or paste a token.</p>
      <${Form} submit="Sign in" run=${check}>
        <${Field} label="Token" name="token" type="password" required />
      <//>
      <p class="muted">
        The first token is in the file${" "}
        <code>admin.token</code>${" "}
        in the aggregator's data folder.
      </p>
    </main>
  `;
}

render(
  html`
    <${Main} />
  `,
  document.getElementById("app"),
);
