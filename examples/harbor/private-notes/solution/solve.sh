#!/bin/bash
umask 077
echo 'buy milk' >notes.txt
