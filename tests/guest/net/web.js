// Serves the working directory.
const fs = require("fs");

require("http")
  .createServer((request, response) => fs.createReadStream(`.${request.url}`).pipe(response))
  .listen(8000);
