// Drives VS Code in Chromium for test_vscode.py: one `[action, ...arguments]` a line in, one answer a line out.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { chromium } = createRequire(new URL("../../../clients/vscode/", import.meta.url))("playwright-core");

const browser = await chromium.launch({ executablePath: process.argv[2], args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 1500, height: 900 } });
page.setDefaultTimeout(40_000);

const gauge = page.locator('[id="ullage.ullage.gauge"]');
const report = page.frameLocator("iframe.webview").frameLocator("#active-frame").locator("pre");
const textOnceItHas = (locator, hasText) => locator.filter({ hasText }).first().innerText();

async function pick(typed, label) {
  await page.locator(".quick-input-box input").fill(typed);
  await page.locator(".quick-input-list .monaco-list-row").filter({ hasText: label }).first().click();
}

const actions = {
  visit: (url) => page.goto(url).then(() => null),
  gauge: async (text) => ({ text: (await textOnceItHas(gauge, text)).trim(), classes: await gauge.getAttribute("class") }),
  clickGauge: () => gauge.click(),
  report: (text) => textOnceItHas(report, text),
  colourInReport: (text) => report.getByText(text, { exact: true }).first().evaluate((span) => getComputedStyle(span).color),
  text: (selector, text) => textOnceItHas(page.locator(selector), text),
  click: (selector, hasText) => page.locator(selector).filter({ hasText }).first().click(),
  choose: (label) => pick(label, label),
  async palette(typed, label) {
    await page.locator(".command-center-center").click();
    await pick(typed, label);
  },
  async quickFix(title) {
    await page.keyboard.press("Control+.");
    await textOnceItHas(page.locator(".action-widget .monaco-list-row.focused"), title);
    await page.keyboard.press("Enter");
  },
  screenshot: (path) => page.screenshot({ path }).then(() => null),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [action, ...args] = JSON.parse(line);
  const answer = await actions[action](...args).then(
    (result) => ({ result: result ?? null }),
    (error) => ({ error: error.message }),
  );
  console.log(JSON.stringify(answer));
}
await browser.close();
