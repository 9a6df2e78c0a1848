// Browsers offer the clipboard only to pages that came over HTTPS. Without it, a click on a recipe selects it.
for (const button of navigator.clipboard ? document.querySelectorAll(".recipe button") : []) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
    document.getElementById("copied").textContent = "The recipe is on the clipboard.";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}
