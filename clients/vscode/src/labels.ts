/** For text in a label, where VS Code would draw `$(name)` as an icon. */
export function literal(text: string): string {
  return text.replace(/\$\([a-z0-9-]+(~[a-z]+)?\)/gi, "\\$&");
}
