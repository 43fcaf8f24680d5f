// Counts through a child process, while it watches its folder.
const fs = require("fs");

if (process.send) {
    process.on("message", (number) => setTimeout(() => process.send(number), 5));
} else {
    const child = require("child_process").fork(__filename);
    const watcher = fs.watch(".");
    child.on("message", async (number) => {
        console.log(String(number));
        await fs.promises.writeFile("ready", "");
        fs.existsSync("go") ? child.disconnect() : child.send(number + 1);
    });
    child.on("exit", () => {
        watcher.close();
        console.log("ok");
    });
    child.send(0);
}
