// Runs oidc-provider, a certified OpenID Connect provider, on loopback. Its people are read from a JSON file.
import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [port, peopleFile, callback] = process.argv.slice(2);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "scenebox", client_secret: "the client's secret", redirect_uris: [callback] }],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["only for tests"] },
  pkce: { required: () => true },
  claims: { profile: ["preferred_username"], email: ["email"], groups: ["groups", "realm_access"] },
  // The pages that come with it load fonts from another host.
  features: { devInteractions: { enabled: false } },
  renderError: (context, out) => (context.body = JSON.stringify(out)),
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...JSON.parse(readFileSync(peopleFile))[sub] }) }),
});
const answer = provider.callback();

/** Asks who is there, and signs them in. An empty answer declines. */
async function interact(request, response) {
  const accountId = new URL(request.url, provider.issuer).searchParams.get("who");
  if (accountId === null) {
    response.setHeader("Content-Type", "text/html");
    return response.end('<link rel="icon" href="data:,"><form><label>Who <input name="who"></label></form>');
  }
  if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

createServer((request, response) => (request.url.startsWith("/interaction/") ? interact : answer)(request, response)).listen(port, "127.0.0.1");
